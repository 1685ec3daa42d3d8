import { contractOnProfile } from '../profile.js';

contractOnProfile('mana');
