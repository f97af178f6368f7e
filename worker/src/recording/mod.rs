//! Recordings of runs, which `executor::playback` plays without calling a model or a tool.
//!
//! A recording omits retries, repairs, timestamps and token counts.

mod capture;
mod format;
mod path_redactor;

pub(crate) use format::{
    RecordedCall, RecordedCallResult, RecordedEnd, RecordedTask, RecordedTurn, RecordedWork,
    parse_json_or_text,
};
pub use format::{Recording, RecordingError};
pub(crate) use path_redactor::LOCAL_PATH_REDACTOR;
