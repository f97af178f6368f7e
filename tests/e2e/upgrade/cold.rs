//! The committed fixture. These tests need no released program.

use std::path::PathBuf;

use hopwise_tests::paths;
use hopwise_tests::prelude::*;

use super::fixture::{read_manifest, verify_fixture};
use super::recording::play_recording;
use super::scenario::ResumePoint;

fn get_fixture_directory() -> PathBuf {
    paths::get_workspace_root().join("tests/fixtures/upgrade-1")
}

#[tokio::test]
async fn every_run_of_the_released_store_finishes_and_no_call_is_repeated() -> Result<()> {
    verify_fixture(&get_fixture_directory(), ResumePoint::BeforeRestart).await
}

#[tokio::test]
async fn every_run_of_the_released_store_survives_a_snapshot_in_the_current_format() -> Result<()> {
    verify_fixture(&get_fixture_directory(), ResumePoint::AfterRestart).await
}

#[tokio::test]
async fn the_released_recording_plays() -> Result<()> {
    play_recording(&read_manifest(&get_fixture_directory())?.recording).await
}
