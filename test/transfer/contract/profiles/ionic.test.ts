import { contractOnProfile } from '../profile.js';

// The limit shrinks with the contract's regions, so that the large ones are still in pieces.
contractOnProfile('ionic', { maxRegionBytes: 2 ** 20 });
