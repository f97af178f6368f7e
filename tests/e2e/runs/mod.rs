//! A run's lifecycle, from its submission to its result.

mod cancellation;
mod crashes;
mod dead_letters;
mod id_conflicts;
mod invalid_headers;
mod invalid_input;
mod services;
mod side_effects;
mod submission;
