//! One line per event on stderr, as text or JSON.
//!
//! A line contains its own fields and those of every enclosing span at the top level, so `run_id`
//! has the same path whichever span set it. The built-in formats nest span fields, and let a newline in
//! a tool's output forge a log line.

use std::fmt::{Debug, Write as _};
use std::io::Write as _;

use anyhow::{Context as _, Result};
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Sends logs to stderr. `default_filter`, such as `info`, applies unless `RUST_LOG` is set.
pub fn init(format: LogFormat, default_filter: &str) -> Result<()> {
    let custom_filter = std::env::var("RUST_LOG").ok().filter(|filter| !filter.is_empty());
    // The MCP client logs whole URLs, which may contain a key. Its errors are reported redacted.
    let filter =
        EnvFilter::try_new(format!("rmcp=off,{}", custom_filter.as_deref().unwrap_or(default_filter)))
            .context("RUST_LOG is not a valid filter; try `info` or `warn,hopwise_worker=debug`")?;
    tracing_subscriber::registry()
        .with(filter)
        .with(LineLayer { format, writer: std::io::stderr })
        .try_init()?;
    Ok(())
}

struct LineLayer<W> {
    format: LogFormat,
    writer: W,
}

impl<S, W> Layer<S> for LineLayer<W>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    W: for<'a> MakeWriter<'a> + 'static,
{
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &Id, record: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            record.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);

        let mut line = Map::new();
        line.insert("timestamp".into(), format!("{:.3}", jiff::Timestamp::now()).into());
        line.insert("level".into(), event.metadata().level().as_str().into());
        line.insert("message".into(), "".into());
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            if let Some(Fields(inherited)) = span.extensions().get() {
                line.extend(inherited.iter().map(|(name, value)| ((*name).to_owned(), value.clone())));
            }
        }
        line.extend(fields.0.into_iter().map(|(name, value)| (name.to_owned(), value)));

        let mut line = match self.format {
            LogFormat::Text => format_text_line(&line),
            LogFormat::Json => {
                line.entry("target").or_insert(event.metadata().target().into());
                Value::Object(line).to_string()
            }
        };
        line.push('\n');
        // A closed stderr must not stop the program, and there is nowhere to report it.
        let _ = self.writer.make_writer().write_all(line.as_bytes());
    }
}

fn format_text_line(line: &Map<String, Value>) -> String {
    let mut text = String::new();
    for (name, value) in line {
        let _ = match (name.as_str(), value) {
            ("timestamp", Value::String(time)) => write!(text, "{time}"),
            ("level" | "message", Value::String(string)) => write!(text, " {string:5}"),
            (_, Value::String(string)) if !string.is_empty() && !string.contains([' ', '"', '=']) => {
                write!(text, " {name}={string}")
            }
            _ => write!(text, " {name}={value}"),
        };
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[derive(Default)]
struct Fields(Vec<(&'static str, Value)>);

impl Fields {
    fn push_field(&mut self, field: &Field, value: impl Into<Value>) {
        self.0.push((field.name(), value.into()));
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.push_field(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.push_field(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.push_field(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.push_field(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.push_field(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.push_field(field, value);
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, pipe};
    use std::sync::Mutex;

    use serde_json::json;

    use super::*;

    fn capture_log(format: LogFormat) -> String {
        let (mut reader, writer) = pipe().unwrap();
        let subscriber =
            tracing_subscriber::registry().with(LineLayer { format, writer: Mutex::new(writer) });
        tracing::subscriber::with_default(subscriber, || {
            let _run = tracing::info_span!("run", run_id = "order-42", hop_count = 1).entered();
            let task = tracing::info_span!("task", hop_count = 2, task_id = tracing::field::Empty).entered();
            task.record("task_id", "plan");
            tracing::warn!(output = %"\u{1b}[2J\u{9b}", "tool failed\nINFO forged");
        });
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        text
    }

    #[test]
    fn json_lines_contain_the_fields_of_every_span_at_the_top_level() {
        let mut line: Map<String, Value> = serde_json::from_str(&capture_log(LogFormat::Json)).unwrap();
        line.remove("timestamp").unwrap().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        let expected = json!({
            "level": "WARN", "message": "tool failed\nINFO forged", "target": "hopwise_telemetry::logs::tests",
            "run_id": "order-42", "task_id": "plan", "hop_count": 2, "output": "\u{1b}[2J\u{9b}",
        });
        assert_eq!(Value::Object(line), expected);
    }

    #[test]
    fn text_lines_keep_control_characters_escaped() {
        let text = capture_log(LogFormat::Text);
        assert_eq!(
            text.split_once(' ').unwrap().1,
            "WARN  tool failed\\nINFO forged run_id=order-42 hop_count=2 task_id=plan output=\\u{1b}[2J\\u{9b}\n"
        );
    }
}
