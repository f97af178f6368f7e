//! The `--out` file. No separate state tracks which results it contains, so a crash cannot
//! make the two inconsistent.

mod cells;
mod csv;
mod json_lines;
mod record;

use std::{
    collections::HashMap,
    fs::{File, TryLockError},
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use hopwise_client::Client;
use hopwise_protocol::{
    SubjectToken,
    views::{RunResult, Status},
};

use self::{csv::CsvLayout, record::ExistingRecord};
use super::{
    options::{BatchOptions, MAX_CONCURRENT_REQUESTS},
    revisions::RunRevisions,
    submitter::PendingRow,
};

const STDOUT_PATH: &str = "/dev/stdout";

/// Extensions of formats whose readers would fail on JSON Lines.
const UNSUPPORTED_EXTENSIONS: &str = "xlsx xlsm xlsb xls xltx xlt ods fods ots numbers et dbf parquet arrow \
    feather avro orc db sqlite sqlite3 duckdb sql mdb accdb pkl xml html htm yaml yml toml md pdf doc docx odt \
    rtf psv tab zip gz tgz bz2 xz zst lz4 7z tar";

pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new(STDOUT_PATH)
}

pub enum OutputFormat {
    JsonLines,
    Csv(CsvLayout),
}

impl OutputFormat {
    pub fn from_extension(path: &Path) -> Result<Self> {
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "csv" => Ok(Self::Csv(CsvLayout::new(b','))),
            "tsv" => Ok(Self::Csv(CsvLayout::new(b'\t'))),
            extension if UNSUPPORTED_EXTENSIONS.split(' ').any(|unsupported| unsupported == extension) => {
                bail!(
                    "--out cannot write .{extension} files; pass {} for a spreadsheet, or {}",
                    path.with_extension("csv").display(),
                    path.with_extension("jsonl").display(),
                )
            }
            _ => Ok(Self::JsonLines),
        }
    }
}

pub struct OutputFile {
    path: PathBuf,
    file: File,
    format: OutputFormat,
    /// The records that the file contained when it was opened.
    existing_records: HashMap<SubjectToken, ExistingRecord>,
}

impl OutputFile {
    pub async fn open(
        path: &Path,
        format: OutputFormat,
        options: &BatchOptions,
        client: &Client,
        revisions: &RunRevisions,
    ) -> Result<Self> {
        let open_file = async {
            let path = if is_stdout(path) { Path::new(STDOUT_PATH) } else { path };
            let is_stream = is_stdout(path) || path.metadata().is_ok_and(|metadata| !metadata.is_file());
            let file = File::options().create(true).append(true).read(!is_stream).open(path)?;
            let mut output = Self { path: path.into(), file, format, existing_records: HashMap::new() };
            if !is_stream {
                lock_file(&output.file)?;
                output.read_existing_records(options)?;
                output.remove_replayed_records(options, client, revisions).await?;
            }
            if let OutputFormat::Csv(layout) = &mut output.format
                && (is_stream || output.file.metadata()?.len() == 0)
            {
                layout.initialize_file(&output.file, is_stream)?;
            }
            anyhow::Ok(output)
        };
        open_file.await.with_context(|| format!("cannot write results to {}", path.display()))
    }

    fn read_existing_records(&mut self, options: &BatchOptions) -> Result<()> {
        let contents = match &mut self.format {
            OutputFormat::JsonLines => json_lines::read_results(&self.file, options)?,
            OutputFormat::Csv(_) if json_lines::starts_with_result(&self.file)? => bail!(
                "the file contains JSON Lines. To continue in that format, rename it to {} and pass that as --out. \
                 For CSV, move it away and repeat the command: retained runs are not run again",
                self.path.with_extension("jsonl").display()
            ),
            OutputFormat::Csv(layout) => layout.read_results(&self.file, options)?,
        };
        self.existing_records = contents.records;
        Ok(contents.partial_record_offset.map_or(Ok(()), |offset| self.file.set_len(offset))?)
    }

    /// Removes the unsuccessful results whose runs have a newer revision after a replay.
    async fn remove_replayed_records(
        &mut self,
        options: &BatchOptions,
        client: &Client,
        revisions: &RunRevisions,
    ) -> Result<()> {
        let failures =
            self.existing_records.iter().filter(|(_, record)| record.summary.status != Status::Succeeded);
        let replayed = stream::iter(failures).map(async |(run, record)| {
            let latest_revision = match revisions.get_revision(run) {
                Some(revision) => revision,
                None => {
                    client.get_result(Some(&options.workflow), run).await?.map_or(1, |stored| stored.revision)
                }
            };
            anyhow::Ok((latest_revision > record.revision).then(|| run.clone()))
        });
        let replayed: Vec<_> = replayed.buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect().await?;
        let mut ranges: Vec<_> = replayed
            .iter()
            .flatten()
            .filter_map(|run| Some(self.existing_records.remove(run)?.byte_range))
            .collect();
        if ranges.is_empty() {
            return Ok(());
        }
        ranges.sort_by_key(|range| range.start);
        rewrite_file(&self.path, &mut self.file, |mut source, target| {
            let mut offset = 0;
            for range in ranges {
                io::copy(&mut source.by_ref().take(range.start - offset), target)?;
                source.seek_relative((range.end - range.start).try_into()?)?;
                offset = range.end;
            }
            Ok(io::copy(&mut source, target).map(drop)?)
        })
    }

    pub fn get_existing_record(&self, run: &SubjectToken) -> Option<&ExistingRecord> {
        self.existing_records.get(run)
    }

    pub fn is_json_lines(&self) -> bool {
        matches!(self.format, OutputFormat::JsonLines)
    }

    pub fn append_result(&mut self, row: &PendingRow, result: &RunResult) -> Result<()> {
        let mut append_record = || {
            let record = match &mut self.format {
                OutputFormat::JsonLines => json_lines::encode_result(row, result)?,
                OutputFormat::Csv(layout) => {
                    let cells = layout.build_cells(row, result)?;
                    if layout.add_columns(&cells) {
                        rewrite_file(&self.path, &mut self.file, |source, target| {
                            layout.copy_records(source, target)
                        })?;
                    }
                    layout.encode_record(&cells)?
                }
            };
            anyhow::Ok(self.file.write_all(&record)?)
        };
        append_record().with_context(|| format!("cannot write to {}", self.path.display()))
    }

    pub fn sync_to_disk(&self) -> Result<()> {
        if self.file.metadata()?.is_file() {
            self.file.sync_all().with_context(|| format!("cannot write to {}", self.path.display()))?;
        }
        Ok(())
    }
}

/// Replaces `file` atomically with the output of `copy`.
fn rewrite_file(
    path: &Path,
    file: &mut File,
    copy: impl FnOnce(BufReader<&File>, &mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let path = path.canonicalize()?;
    let replacement = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    lock_file(replacement.as_file())?;
    replacement.as_file().set_permissions(file.metadata()?.permissions())?;
    let mut writer = BufWriter::new(replacement.as_file());
    file.rewind()?;
    copy(BufReader::new(file), &mut writer)?;
    writer.into_inner().map_err(io::Error::from)?.sync_all()?;
    *file = replacement.persist(path)?;
    Ok(())
}

fn lock_file(file: &File) -> Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another batch is writing to it"),
        result => Ok(result?),
    }
}
