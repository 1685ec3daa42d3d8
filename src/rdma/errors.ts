import {
  addon,
  completionStatuses as statuses,
  errnoName,
  FarlaneError,
  hintFor,
  messageOf,
  systemError,
  withCauseId,
  type CauseId,
  type ErrorCode,
  type NativeFailure,
} from '../core/index.js';

/** Whether the peer turned a request down, as opposed to not getting it. */
export function isRefusal({ completionStatus }: NativeFailure): boolean {
  return [9, 10, 11, 21].includes(completionStatus);
}

export function rdmaError(code: ErrorCode, message: string, causeId?: CauseId, cause?: unknown): FarlaneError {
  return withCauseId(new FarlaneError(code, message, { hint: causeId && hintFor(causeId), cause }), causeId);
}

export const noManagerOnInfiniBand = (port: string): FarlaneError =>
  rdmaError('UNSUPPORTED', `${port} is InfiniBand, where Farlane does not use librdmacm`);

function causeOfCall(step: string | undefined, errno: string | undefined): [ErrorCode, CauseId] | undefined {
  if (step === 'ibv_open_device' || step === 'rdma_create_event_channel')
    return ['UNSUPPORTED', 'device-not-accessible'];
  if (errno === 'EOPNOTSUPP' || errno === 'ENOTSUP') return ['UNSUPPORTED', 'feature-unsupported'];
  if (step !== 'ibv_modify_qp') return undefined;
  if (errno === 'ETIMEDOUT' || errno === 'ENETUNREACH') return ['PEER_UNREACHABLE', 'no-route'];
  if (errno === 'ENODEV' || errno === 'ENODATA') return ['PEER_UNREACHABLE', 'gid-index-empty'];
  return errno === 'EINVAL' ? ['PEER_UNREACHABLE', 'gid-mismatch'] : undefined;
}

/** Whatever the reason, the bytes can still go through host memory, and `UNSUPPORTED` tells the caller so. */
function dmabufRefusal(context: string, error: unknown): FarlaneError {
  const refusal = (reason: string, causeId?: CauseId): FarlaneError =>
    rdmaError('UNSUPPORTED', `${context}: ${reason}`, causeId, error);
  switch (errnoName(error)) {
    case 'ENOSYS':
      return refusal('libibverbs has no ibv_reg_dmabuf_mr', 'gpudirect-not-enabled');
    case 'ENOTSUP':
    case 'EOPNOTSUPP':
    case 'EPROTONOSUPPORT':
      return refusal("the card's driver or the kernel takes no dma-bufs", 'gpudirect-not-enabled');
    case 'ENOMEM':
      return refusal(`${messageOf(error)}; most likely the GPU's BAR1 is full`, 'gpu-window-full');
    case 'EINVAL':
      return refusal(`${messageOf(error)}; the descriptor may be no dma-buf, or part of its range not mapped`);
    default:
      return refusal(messageOf(error));
  }
}

/** Puts a failed verbs call or work request into words. `causeOfSilence` explains status 12 where more is known. */
export function explainFailure(context: string, error: unknown, causeOfSilence?: CauseId): FarlaneError {
  if (error instanceof FarlaneError) return error;
  const { step, completionStatus, vendorError } = error as Partial<NativeFailure>;
  if (completionStatus) {
    const [meaning, usualCause] = statuses[completionStatus] ?? ['the request failed'];
    const vendor = vendorError ? `, vendor error 0x${vendorError.toString(16)}` : '';
    const causeId = completionStatus === 12 ? (causeOfSilence ?? usualCause) : usualCause;
    return rdmaError(
      'PEER_UNREACHABLE',
      `${context}: ${meaning} (status ${completionStatus}${vendor})`,
      causeId,
      error,
    );
  }
  if (step === 'ibv_reg_dmabuf_mr') return dmabufRefusal(context, error);
  if (step?.startsWith('ibv_') && (error as NativeFailure).errno === 0) {
    const causeId = step === 'ibv_create_qp' || step === 'ibv_create_cq' ? 'queue-caps-too-large' : undefined;
    return rdmaError('SYSTEM_ERROR', `${context}: the driver refused ${step}, and gave no reason`, causeId, error);
  }
  const errno = errnoName(error);
  const message = `${context}: ${messageOf(error)}`;
  if ((errno === 'ENOMEM' || errno === 'EPERM') && /^ibv_(reg_mr|create_cq|create_qp)$/.test(step ?? '')) {
    const limit = addon.resourceLimits().lockedBytes;
    const causeId = limit === 'unlimited' ? 'nic-resources-exhausted' : 'memlock-limit';
    const shown = limit === 'unlimited' ? limit : `${limit} bytes`;
    return rdmaError('LIMIT_EXCEEDED', `${message}; the limit on locked memory is ${shown}`, causeId, error);
  }
  // erdma and bnxt_re say so when the card has no room for the memory's pages.
  if (errno === 'EIO' && step === 'ibv_reg_mr') {
    return rdmaError('LIMIT_EXCEEDED', `${message}; most likely the card is full`, 'nic-resources-exhausted', error);
  }
  const known = errno === 'EMFILE' ? undefined : causeOfCall(step, errno);
  return known ? rdmaError(known[0], message, known[1], error) : systemError(context, error);
}
