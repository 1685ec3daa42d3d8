import { doctor, type DoctorOptions } from 'farlane/diagnose';
import { Driver } from '../../support/remote-calls.js';

/** Runs the doctor in another process, under that one's limits. */
export class DoctorDriver extends Driver {
  examine(options: DoctorOptions) {
    return doctor(options);
  }
}

export const start = () => Promise.resolve(new DoctorDriver());
