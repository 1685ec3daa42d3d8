import { contractOnProfile } from '../profile.js';

contractOnProfile('bnxt_re');
