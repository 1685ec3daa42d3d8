import { test } from 'node:test';
import { roundTrip } from '../store/round-trip.js';

export default function (): void {
  test('memory and a folder are fetched and pulled over rdma', (context) =>
    roundTrip(context, { transports: ['rdma'], devices: ['rxe0'] }, { transports: ['rdma'], devices: ['rxe1'] }));
}
