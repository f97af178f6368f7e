//! Tests of the workflow language through compilation and evaluation.

mod compilation;
mod diagnostics;
mod expressions;
mod format_1;
mod helpers;
mod limits;
mod meter;
mod numbers;
mod ordering;
mod rewriting;
mod schemas;
mod sources;
mod strict;
