export type { WaitOptions } from '../core/deadline.js';
export { FarlaneError, type ErrorCode } from '../core/errors.js';
export { doctor, type DoctorOptions } from './doctor/index.js';
export type { DoctorReport, Finding } from './doctor/report.js';
export { explain, type EvidenceDetail, type Explanation, type LikelyCause } from './explain/index.js';
