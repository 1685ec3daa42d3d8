import { readFailedCall } from './calls.js';
import { type Clue, clues, lateError } from './clues.js';
import { readCompletion } from './completions.js';
import { readEvent } from './events.js';
import { type Finding, RDMA_WORDS } from './finding.js';
import { Keywords } from './keywords.js';
import { messagesOf, WINDOW_LENGTH, withoutTerminalCodes } from './messages.js';
import { type OtherFailure, readOtherFailure } from './other-failures.js';
import { readSymptom } from './symptoms.js';
import { readUnfamiliarFailure } from './unfamiliar.js';

export interface Occurrence {
  readonly text: string;
  readonly lineNumber: number;
  readonly meaning: string;
  count: number;
}

export interface FindingOccurrence extends Occurrence {
  readonly finding: Finding;
}

type Reading = Finding | OtherFailure | undefined;

/** Every line that a reader can match has one of these. Most lines of a log have none. */
const troubleWords = new Keywords(
  [
    "err|fail|fatal|not|n't|no |unable|invalid|bad |exce|fault|refus|reject|denied|timed|timeout|down|flush|unreach",
    'unresp|unreg|unavail|unknown|unsup|undef|fork|full|overr|overf|mismatch|missing|too |out of|than|memlock|regist',
    'neither|without|null|zero|empty|differ|disagr|incompat|corrupt|stale|wrong|exhaust|remote|event|grh|viol|returned',
    'warn|abort|traceback|illegal|kill|already|xid|lack|absent|expired|revoked|outdated|incorrect|inactive|inacc|insuff|deplet|incons|conflict|unini|sized|non-ex|nonex',
    'trunc|only one|-61|wc_success|inappropriate',
    'retry count|0 hcas|status|synd|initializing|port_init|000000| > |enomem|enodev|enodata|einval|eperm|eacces|enotsup',
  ].flatMap((row) => row.split('|')),
);
/** Times, process ids and addresses, which vary between repeats. It spares the word of mlx5's dump with the status. */
const VARYING = /\d\d:\d\d:\d\d|\b(?!0{6})(?:0x[\da-f]{4,}|\d{4,})\b(?<!0{8} \d{8})/g;
const TIME_OF_DAY = /(?<![\d:])([012]\d):([0-5]\d):([0-5]\d)(?![\d:])/;
const LATE_SECONDS = 5 * 60;
/** Open MPI, perftest and others give the errno of a failed call on a line of its own, further down. */
const LONE_ERRNO = /\b(?:Error|ERRNO): +[A-Z][a-z]+(?: [a-z]+){1,4}\.?$|^errno[ :=]+\d+$/;
const LONE_ERRNO_REACH_LINES = 10;
const MAX_REMEMBERED_LINES = 2048;
const MAX_FINDINGS = 1024;

/** A slice of a string keeps the whole chunk that it was cut from alive. */
function detached(text: string): string {
  return Buffer.from(text).toString();
}

function readKnownFailure(message: string): Finding | undefined {
  const coded = readCompletion(message) ?? readEvent(message);
  if (coded) return coded;
  // A line may name a call and also say in words why it failed. Whichever tells more is taken.
  const call = readFailedCall(message);
  const symptom = readSymptom(message);
  const strengthOf = ({ weights }: Finding): number => Math.max(...Object.values(weights));
  return call && symptom && strengthOf(symptom) > strengthOf(call) ? symptom : (call ?? symptom);
}

function readMessage(message: string): Reading {
  const known = readKnownFailure(message);
  if (known && !known.needsRdma) return known;
  const other = readOtherFailure(message);
  return other === 'named' ? other : (known ?? readUnfamiliarFailure(message) ?? other);
}

function wordsOf(some: readonly Clue[]): Keywords {
  return new Keywords([...new Set(some.flatMap(({ words }) => words))]);
}

function secondsOfDay(line: string): number {
  const [, hours, minutes, seconds] = TIME_OF_DAY.exec(line) ?? [];
  return Number(hours) * 3600 + Number(minutes) * 60 + Number(seconds);
}

/** The facts of a log, gathered line by line in bounded memory. */
export class Survey {
  /** In the order in which they first appeared. */
  readonly findings = new Map<string, FindingOccurrence>();
  readonly clues = new Map<Clue, Occurrence>();
  /** The lines of the first and the last failure of each kind that is not RDMA's. */
  readonly otherFailures: Partial<Record<OtherFailure, { firstLine: number; lastLine: number }>> = {};
  #firstMention: Occurrence | undefined;
  #callWithoutErrno: { message: string; lineNumber: number } | undefined;
  #hasSeenError = false;
  #openClues = clues;
  #clueWords = wordsOf(clues);
  readonly #readingsByShape = new Map<string, Reading>();

  get mentionsRdma(): boolean {
    return this.#firstMention !== undefined;
  }

  add(rawLine: string, lineNumber: number): void {
    const line = withoutTerminalCodes(rawLine);
    if (!this.#firstMention && RDMA_WORDS.test(line)) {
      const [message = ''] = messagesOf(line);
      this.#firstMention = { text: detached(message), lineNumber, meaning: lateError.meaning, count: 1 };
    }
    const lowerCase = line.toLowerCase();
    const mayBeClue = this.#clueWords.occurIn(lowerCase);
    const mayBeError = troubleWords.occurIn(lowerCase);
    if (!mayBeClue && !mayBeError) return;
    for (const message of messagesOf(line)) {
      if (mayBeClue) this.#noteClues(message, lineNumber);
      // In an overlong line most pieces are free of the word that let the line through.
      if (!mayBeError || (line.length > WINDOW_LENGTH && !troubleWords.occurIn(message.toLowerCase()))) continue;
      let reading = this.#read(message);
      if (typeof reading !== 'object' || reading.isGuess) reading = this.#readLoneErrno(message, lineNumber) ?? reading;
      if (typeof reading === 'object') this.#noteFinding(reading, message, lineNumber);
      // Words that are common outside RDMA may turn out to be about something else.
      const other = typeof reading === 'object' ? reading.needsRdma && readOtherFailure(message) : reading;
      if (other) (this.otherFailures[other] ??= { firstLine: lineNumber, lastLine: 0 }).lastLine = lineNumber;
    }
  }

  #read(message: string): Reading {
    const shape = message.replace(VARYING, '#');
    if (this.#readingsByShape.has(shape)) return this.#readingsByShape.get(shape);
    if (this.#readingsByShape.size >= MAX_REMEMBERED_LINES) this.#readingsByShape.clear();
    const reading = readMessage(message);
    this.#readingsByShape.set(detached(shape), reading);
    return reading;
  }

  #readLoneErrno(message: string, lineNumber: number): Finding | undefined {
    const call = this.#callWithoutErrno;
    if (!call || lineNumber - call.lineNumber > LONE_ERRNO_REACH_LINES) return undefined;
    const errno = LONE_ERRNO.exec(message)?.[0];
    const finding = errno === undefined ? undefined : readFailedCall(`${call.message} ${errno}`);
    return finding?.call?.hasErrno ? finding : undefined;
  }

  #noteClues(message: string, lineNumber: number): void {
    const lowerCase = message.toLowerCase();
    for (const clue of this.#openClues) {
      if (!clue.words.some((word) => lowerCase.includes(word)) || !clue.pattern.test(message)) continue;
      this.clues.set(clue, { text: detached(message), lineNumber, meaning: clue.meaning, count: 1 });
      this.#openClues = this.#openClues.filter((other) => other !== clue);
      this.#clueWords = wordsOf(this.#openClues);
    }
  }

  #noteFinding(finding: Finding, message: string, lineNumber: number): void {
    const { meaning, role, needsRdma, call } = finding;
    if (!finding.isGuess) this.#callWithoutErrno = call && !call.hasErrno ? { message, lineNumber } : undefined;
    if (!this.#hasSeenError && this.#firstMention && role !== 'warning' && !finding.isSurvivable) {
      this.#hasSeenError = true;
      const elapsedSeconds = secondsOfDay(message) - secondsOfDay(this.#firstMention.text);
      if (elapsedSeconds > LATE_SECONDS) this.clues.set(lateError, this.#firstMention);
    }
    const key = `${meaning} ${role} ${Boolean(needsRdma)}`;
    const known = this.findings.get(key);
    if (known) known.count++;
    else if (this.findings.size < (finding.isGuess ? MAX_FINDINGS / 2 : MAX_FINDINGS)) {
      this.findings.set(key, { finding, text: detached(message), lineNumber, meaning, count: 1 });
    }
  }
}
