//! Every key of the workflow language. Both the compiler and the editor schema use these definitions.

use FieldType::*;

pub(crate) struct Field {
    pub name: &'static str,
    pub field_type: FieldType,
    pub is_required: bool,
    pub description: &'static str,
}

impl Field {
    const fn optional(name: &'static str, field_type: FieldType, description: &'static str) -> Self {
        Self { name, field_type, is_required: false, description }
    }

    const fn required(name: &'static str, field_type: FieldType, description: &'static str) -> Self {
        Self { name, field_type, is_required: true, description }
    }
}

/// The fields of one type of map.
pub(crate) struct MapSpec {
    /// The name in error messages and in the editor schema's `definitions`.
    pub name: &'static str,
    field_groups: &'static [&'static [Field]],
}

impl MapSpec {
    pub fn fields(&self) -> impl Iterator<Item = &'static Field> {
        self.field_groups.iter().copied().flatten()
    }

    pub fn has_field(&self, name: &str) -> bool {
        self.fields().any(|field| field.name == name)
    }
}

pub(crate) enum FieldType {
    Any,
    Text,
    NameList,
    Count,
    PositiveNumber,
    Duration,
    Schema,
    Enum(&'static [&'static str]),
    Map(&'static MapSpec),
    /// A map from user-defined names to maps.
    NamedMaps(&'static MapSpec),
    Union(&'static FieldType, &'static FieldType),
}

/// Each kind has a key of its own, and a step has exactly one of those keys.
#[derive(Clone, Copy)]
pub(crate) enum StepKind {
    Agent,
    Tool,
    Value,
    Fail,
    Workflow,
    Route,
    Debate,
    Ask,
}

impl StepKind {
    pub const ALL: &[Self] = &[
        Self::Agent,
        Self::Tool,
        Self::Value,
        Self::Fail,
        Self::Workflow,
        Self::Route,
        Self::Debate,
        Self::Ask,
    ];

    pub fn from_key(key: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.as_key() == key)
    }

    pub fn as_key(self) -> &'static str {
        self.to_field().name
    }

    /// Whether this kind uses `option`, which is a key that only some kinds use. Any other key is `false`
    /// for every kind.
    pub fn uses_option(self, option: &str) -> bool {
        let options: &[&str] = match self {
            Self::Agent | Self::Debate => &["prompt", "retry", "queue", "limits", "timeout", "review"],
            Self::Tool => &["with", "output", "retry", "queue", "limits", "timeout", "review"],
            Self::Value => &["review"],
            Self::Fail => &[],
            Self::Workflow => &["with", "retry", "limits", "timeout", "review"],
            Self::Route => &["retry", "queue", "limits", "timeout", "review"],
            Self::Ask => &["timeout", "review"],
        };
        options.contains(&option)
    }

    #[rustfmt::skip]
    const fn to_field(self) -> Field {
        match self {
            Self::Agent => Field::optional("agent", Text, "Runs this agent. The name can be a template."),
            Self::Tool => Field::optional("tool", Text, "Calls this tool once, without a model."),
            Self::Value => Field::optional("value", Any, "A template, or a list or map of templates, that the orchestrator evaluates."),
            Self::Fail => Field::optional("fail", Text, "Fails the run with this message."),
            Self::Workflow => Field::optional("workflow", Text, "Runs this workflow as a child."),
            Self::Route => Field::optional("route", Map(&ROUTE), "Selects one scene and runs it."),
            Self::Debate => Field::optional("debate", Map(&DEBATE), "Runs opening statements, rebuttal rounds and a judge."),
            Self::Ask => Field::optional("ask", ASK_TYPE, "Waits for a person's answer."),
        }
    }
}

const ASK_TYPE: FieldType = Union(&Text, &Map(&ASK));

static STEP_KIND_FIELDS: [Field; StepKind::ALL.len()] = {
    let mut fields = [const { Field::optional("", Any, "") }; _];
    let mut index = 0;
    while index < fields.len() {
        fields[index] = StepKind::ALL[index].to_field();
        index += 1;
    }
    fields
};

pub(crate) const ON_FAILURE_CHOICES: &[&str] = &["fail", "skip", "ask"];
pub(crate) const OTHERWISE_CHOICES: &[&str] = &["ask", "fail", "accept"];
pub(crate) const OVER_CHOICES: &[&str] = &["each", "all"];
pub(crate) const CITATIONS_CHOICES: &[&str] = &["checked", "unchecked"];

#[rustfmt::skip]
mod specs {
    use super::*;

    pub static WORKFLOW: MapSpec = MapSpec { name: "workflow", field_groups: &[&[
        Field::required("name", Text, "Letters, digits, `-` and `_`. Runs are submitted to this name."),
        Field::optional("description", Text, "The workflow's purpose."),
        Field::optional("input", Schema, "A JSON Schema for a run's input. Its defaults are applied."),
        Field::optional("limits", Map(&LIMITS), "Limits for a run, including its child workflows."),
        Field::optional("schedule", Map(&SCHEDULE), "Starts one run at each cron tick."),
        Field::optional("memory", NamedMaps(&STORE), "Memory stores that agents read and write."),
        Field::optional("agents", NamedMaps(&AGENT), "Each agent is a model with instructions and tools."),
        Field::required("steps", NamedMaps(&STEP), "A step depends on the steps that it references. Independent steps run in parallel."),
        Field::optional("output", Any, "The run's result. Defaults to the last step's output."),
    ]] };

    static BUDGET_FIELDS: [Field; 2] = [
        Field::optional("tokens", Count, "The maximum sum of input and output tokens."),
        Field::optional("cost_usd", PositiveNumber, "The maximum cost in US dollars. Every model needs a `price` in the worker configuration."),
    ];

    pub static BUDGET: MapSpec = MapSpec { name: "budget", field_groups: &[&BUDGET_FIELDS] };

    pub static LIMITS: MapSpec = MapSpec { name: "limits", field_groups: &[&BUDGET_FIELDS, &[
        Field::optional("deadline", Duration, "Measured from admission. Pauses while the run waits only for answers to questions."),
        Field::optional("hops", Count, "The maximum length of a chain of tasks in which each causes the next."),
        Field::optional("tasks", Count, "The maximum total number of tasks."),
    ]] };

    pub static SCHEDULE: MapSpec = MapSpec { name: "schedule", field_groups: &[&[
        Field::required("cron", Text, "Minute, hour, day, month and weekday, optionally preceded by the second."),
        Field::optional("timezone", Text, "An IANA name such as Europe/Berlin."),
        Field::optional("input", Any, "The input of each run."),
    ]] };

    pub static STORE: MapSpec = MapSpec { name: "store", field_groups: &[&[
        Field::optional("description", Text, "Describes the store's content to agents."),
        Field::optional("schema", Schema, "A JSON Schema for every written value."),
        Field::optional("readers", NameList, "Agents with read access. Defaults to all that list the store."),
        Field::optional("writers", NameList, "Agents with write access. Defaults to all that list the store."),
        Field::optional("scope", Text, "`run`, or a key template over `input` for memory that persists across runs."),
    ]] };

    static DISPATCH_FIELDS: [Field; 3] = [
        Field::optional("queue", Text, "The queue that tasks are dispatched to."),
        Field::optional("timeout", Duration, "Per attempt, from when a worker starts it. For `ask`, the time allowed for an answer."),
        Field::optional("retry", Map(&RETRY), "The retry policy, with exponential backoff."),
    ];

    pub static RETRY: MapSpec = MapSpec { name: "retry", field_groups: &[&[
        Field::optional("attempts", Count, "The maximum number of attempts, including the first."),
        Field::optional("delay", Duration, "The backoff before the second attempt."),
    ]] };

    pub static AGENT: MapSpec = MapSpec { name: "agent", field_groups: &[&[
        Field::optional("model", Text, "A model name from the worker configuration."),
        Field::optional("instructions", Text, "The system prompt. It is plain text, not a template."),
        Field::optional("instructions_file", Text, "The path of a file with the instructions, relative to the workflow file."),
        Field::optional("description", Text, "Tells other agents when to call this agent."),
        Field::optional("input", Schema, "A JSON Schema for the arguments that other agents pass to this agent."),
        Field::optional("output", Schema, "A JSON Schema for the output. Without it, the output is text."),
        Field::optional("tools", NameList, "The tools that the agent can call. `*` matches any text."),
        Field::optional("approve", NameList, "Tools for which a person must approve each call's arguments."),
        Field::optional("max_turns", Count, "The maximum number of model calls per task."),
        Field::optional("citations", Enum(CITATIONS_CHOICES), "`checked`: each URL and quote must occur in the prompt or a tool result."),
        Field::optional("delegates", NameList, "Agents that this agent can call as tools."),
        Field::optional("handoffs", NameList, "Agents that this agent can hand the step off to."),
        Field::optional("memory", NameList, "The memory stores that the agent uses."),
    ], &DISPATCH_FIELDS] };

    static STEP_OPTION_FIELDS: [Field; 11] = [
        Field::optional("prompt", Text, "The prompt template of an `agent` or `debate` step."),
        Field::optional("with", Any, "A tool's arguments or a child workflow's input."),
        Field::optional("output", Schema, "A JSON Schema for a tool's result."),
        Field::optional("needs", NameList, "Dependencies in addition to the referenced steps."),
        Field::optional("when", Any, "An expression. If it is false, the step is skipped and its output is null."),
        Field::optional("for_each", Any, "An expression that evaluates to a list. The step runs once per `item`."),
        Field::optional("concurrency", Count, "The maximum number of items that run concurrently."),
        Field::optional("limits", Map(&BUDGET), "Token and cost limits for the step, or for each item."),
        Field::optional("on_failure", Union(&Enum(ON_FAILURE_CHOICES), &Map(&FALLBACK)), "The action after the last attempt fails."),
        Field::optional("review", Map(&REVIEW), "Reviews the output, and repeats the step if it is rejected."),
        Field::optional("lock", Union(&Text, &Map(&LOCK)), "Steps with the same lock key run one at a time."),
    ];

    pub static STEP: MapSpec = MapSpec { name: "step", field_groups: &[&STEP_KIND_FIELDS, &STEP_OPTION_FIELDS, &DISPATCH_FIELDS] };

    pub static SCENE: MapSpec = MapSpec { name: "scene", field_groups: &[&[
        Field::optional("match", Text, "A regular expression that can match anywhere in `text`."),
        Field::optional("about", Text, "Describes the scene to the classifier."),
    ], &STEP_KIND_FIELDS, &STEP_OPTION_FIELDS, &DISPATCH_FIELDS] };

    pub static ROUTE: MapSpec = MapSpec { name: "route", field_groups: &[&[
        Field::required("text", Text, "The text to classify."),
        Field::optional("classifier", Text, "A model that selects the scene, unless exactly one `match` matches."),
        Field::optional("default", Text, "The scene to use if neither `match` nor `classifier` selects one."),
        Field::required("scenes", NamedMaps(&SCENE), "The branches. Each can contain a step of any kind."),
    ]] };

    pub static DEBATE: MapSpec = MapSpec { name: "debate", field_groups: &[&[
        Field::required("agents", NameList, "At least two agents."),
        Field::required("judge", Text, "The agent that returns the verdict."),
        Field::optional("rounds", Count, "The number of rebuttal rounds after the opening statements."),
    ]] };

    pub static ASK: MapSpec = MapSpec { name: "ask", field_groups: &[&[
        Field::required("question", Text, "A template for the question's text."),
        Field::optional("schema", Schema, "A JSON Schema for the answer. Without it, the answer is a boolean."),
    ]] };

    pub static FALLBACK: MapSpec = MapSpec { name: "fallback", field_groups: &[&[
        Field::required("value", Any, "The step's output if it fails."),
    ]] };

    pub static REVIEW: MapSpec = MapSpec { name: "review", field_groups: &[&[
        Field::optional("agent", Text, "The reviewing agent."),
        Field::optional("prompt", Text, "The reviewing agent's prompt. It can reference `draft` and `tool_errors`."),
        Field::optional("tool", Text, "A reviewing tool that returns {approved, issues}."),
        Field::optional("with", Any, "The reviewing tool's arguments. They can reference `draft` and `tool_errors`."),
        Field::optional("rounds", Count, "The maximum number of drafts."),
        Field::optional("over", Enum(OVER_CHOICES), "`all`: reviews all `for_each` outputs together, and repeats only the rejected items."),
        Field::optional("otherwise", Enum(OTHERWISE_CHOICES), "The action when the last draft is rejected."),
    ]] };

    pub static LOCK: MapSpec = MapSpec { name: "lock", field_groups: &[&[
        Field::required("key", Text, "A template for the lock key."),
        Field::optional("wait", Duration, "The timeout for acquiring the lock."),
    ]] };
}

pub(crate) use specs::*;
