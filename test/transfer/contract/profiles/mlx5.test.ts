import { contractOnProfile } from '../profile.js';

contractOnProfile('mlx5');
