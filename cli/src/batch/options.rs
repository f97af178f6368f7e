//! The options of `submit --each`.

use std::path::PathBuf;

use hopwise_protocol::SubjectToken;

/// The server syncs each submission to disk, so more concurrent requests would only queue and time out.
pub const MAX_CONCURRENT_REQUESTS: usize = 32;

pub struct BatchOptions {
    pub name: String,
    pub workflow: SubjectToken,
    pub rows_path: PathBuf,
    pub output_path: Option<PathBuf>,
    pub waits_for_results: bool,
    pub max_cost_usd: Option<f64>,
    pub max_in_flight_rows: usize,
}
