import { testRoundTrips } from '../cache/round-trip.js';

export default function (): void {
  testRoundTrips({ transports: ['rdma'], devices: ['rxe0'] }, { transports: ['rdma'], devices: ['rxe1'] });
}
