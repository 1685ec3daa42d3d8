import { contractOnProfile } from '../profile.js';

contractOnProfile('erdma');
