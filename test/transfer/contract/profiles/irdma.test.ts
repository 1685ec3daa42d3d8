import { contractOnProfile } from '../profile.js';

contractOnProfile('irdma');
