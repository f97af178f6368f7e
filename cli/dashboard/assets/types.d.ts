// The fields of the API responses that the pages read. They mirror `protocol/src/views` and `src/api`.
// This file is only for type checking and is not embedded.

type Status = "running" | "waiting" | "succeeded" | "failed" | "stopped" | "cancelled" | "rejected";
type StepState = "pending" | "running" | "waiting" | "succeeded" | "reused" | "skipped" | "failed" | "halted";

interface Excerpt {
  text: string;
  json: boolean;
  left_out: number;
}

interface InputAndOutput {
  input: Excerpt | null;
  output: Excerpt | null;
}

interface UsagePart {
  input_tokens: number;
  output_tokens: number;
  cost_usd: number | null;
}

interface Usage extends UsagePart {
  /** Both are present when part of the usage is an upper bound. */
  measured?: UsagePart;
  estimated?: UsagePart;
  model_calls: number;
  tool_calls: number;
  hops: number;
}

interface TimeSpan {
  started: number | null;
  ended: number | null;
}

interface RunSummary extends TimeSpan {
  id: string;
  workflow: string;
  status: Status;
  batch: string | null;
  started: number;
  tokens: number;
  cost_usd: number | null;
}

interface Run {
  summary: RunSummary;
  version: string;
  trace_id: string;
  deadline: number | null;
  usage: Usage;
  usage_by_model: [string, Usage][];
  coordination_share: number;
  messages: number;
  waiting_for: string[];
  result: { revision: number; reason?: string; message?: string; warnings: string[] } | null;
  steps: Step[];
}

interface RunOutline {
  run: Run;
  depths: number[];
  critical_path: number[];
  coordination_warning: number;
  warnings_left_out: number;
  now: number;
}

interface Step extends TimeSpan {
  name: string;
  path: string;
  kind: string;
  state: StepState;
  needs: string[];
  usage: Usage;
  error: string | null;
  note: string | null;
  task: Task | null;
  children: Step[];
  counts: [StepState, number][];
}

interface Task {
  id: string;
  queue: string;
  name: string;
  model: string | null;
  hop_count: number;
  attempts: number;
  logged: boolean;
  dispatches: Dispatch[];
}

interface Dispatch extends TimeSpan {
  number: number;
  message_id: string;
  attempt: number;
  sent: number;
  worker: string | null;
  end: string | null;
  error: string | null;
}

interface ToolCall {
  id: string;
  tool: string;
  arguments: Excerpt;
}

type Entry = { time: number } & (
  | { kind: "opening"; system: Excerpt; prompt: Excerpt; tools: Excerpt }
  | { kind: "claim"; worker: string; attempt: number }
  | { kind: "model_intent" }
  | {
      kind: "model_reply";
      model: string;
      text: Excerpt;
      calls: ToolCall[];
      tokens: number;
      cost_usd: number | null;
      estimated: boolean;
      error: string;
    }
  | { kind: "tool_intent"; id: string; approved_by: string }
  | { kind: "tool_result"; id: string; value: Excerpt; failed: boolean }
  | { kind: "correction"; text: Excerpt }
);

interface LiveText {
  call: number;
  text: string;
}

interface DeadLetter {
  id: string;
  run: string | null;
  step: string;
  reason: string;
  message: string;
  errors: string[];
  time: number;
  repeats_side_effect: boolean;
  advice?: string;
}

interface DeadLetterGroup {
  cause: { reason: string; workflow: string; step: string };
  count: number;
  until: number;
  letters: DeadLetter[];
  page_size: number;
}

interface Question {
  id: string;
  run: string;
  workflow: string;
  step: string;
  kind: "ask" | "approval" | "review" | "failure";
  question: string;
  asked: number;
  expires: number | null;
}

interface QuestionDetails {
  question: Question;
  details: [string, Excerpt][];
  schema: Excerpt | null;
}

interface Queue {
  id: string;
  backlog: number;
  running: number;
  oldest: number | null;
}

interface FleetWorker {
  id: string;
  version: string;
  queues: string[];
  models: string[];
  tools: string[];
  slots: number;
  running: number;
  draining: boolean;
  started: number;
  open_circuits: { name: string; error: string; opened: number; last_failure: number }[];
}

interface CommandResult {
  count: number;
  refused: string[];
}

// The virtual DOM and routing.

interface Tag {
  name: string;
  props: Record<string, unknown>;
  children: (Tag | string)[];
}

type Content = Tag | string | null | undefined | false | Content[];

type Params = Record<string, string | number | null | undefined>;

interface Route {
  path: string;
  query: Record<string, string>;
  /** Aborted when the user navigates to another route. */
  signal: AbortSignal;
  redraw(): void;
}

interface Page<Data> {
  title: string;
  load(): Promise<Data>;
  view(data: Data): Content;
}
