import { contractOnProfile } from '../profile.js';

contractOnProfile('efa');
