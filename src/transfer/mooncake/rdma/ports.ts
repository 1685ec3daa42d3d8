import { FarlaneError } from '../../../core/errors.js';
import type { DeviceSet } from '../../../verbs/device-set.js';
import type { PortOffer } from '../../../verbs/pairing.js';

/** A NIC path names no port, so each device takes part with its first usable one. Throws if there is none. */
export function mooncakePorts(deviceSet: DeviceSet): PortOffer[] {
  const offers = deviceSet.offers().filter(({ isIwarp }) => !isIwarp);
  if (offers.length === 0) throw new FarlaneError('UNSUPPORTED', "Mooncake's handshake cannot connect iWARP cards");
  return offers.filter((offer) => offer === offers.find(({ device }) => device === offer.device));
}
