//! A row's run id is derived from its content, so that sorting or extending the file reruns no row.
//!
//! The derivation is a stored format: if it changed, a resumed batch would run its rows again. It rounds
//! numbers to 64 bits, so rows that differ only beyond that share a sequence of ids, and a
//! [`DigitsDigest`] determines which of those ids belongs to which row.

use std::collections::{HashMap, VecDeque};

use anyhow::Result;
use hopwise_protocol::{SubjectToken, ids};
use serde_json::{Number, Value};
use uuid::Uuid;

use crate::number;

/// A digest of an input's numbers that exceed 64 bits. `None` if it has none.
pub type DigitsDigest = Option<Uuid>;

/// The canonical form of a row.
pub struct RowContent {
    /// Compact JSON with sorted keys and rounded numbers.
    rounded_json: String,
    pub digits: DigitsDigest,
    /// Whether an input with other numbers or other literals for them could have the same id.
    pub is_rounded: bool,
}

impl RowContent {
    pub fn new(mut input: Value) -> Self {
        input.sort_all_objects();
        let (mut long_numbers, mut is_rounded) = (String::new(), false);
        visit_numbers(&mut input, &mut Vec::new(), &mut |path, number| {
            if number::is_64_bit_integer(number) {
                return;
            }
            if number::exceeds_64_bits(number) {
                long_numbers += &format!("{path:?}{}", number::get_significant_digits(number.as_str()));
            }
            (*number, is_rounded) = (number::round_to_64_bits(number), true);
        });
        let digits = (!long_numbers.is_empty()).then(|| ids::derive_uuid(ids::ROOT_UUID, &long_numbers));
        Self { rounded_json: input.to_string(), digits, is_rounded }
    }

    pub fn parse(json: &str) -> Result<Self> {
        Ok(Self::new(serde_json::from_str(json)?))
    }
}

/// `path` holds the object keys and array indices that lead to `value`.
fn visit_numbers<'a>(
    value: &'a mut Value,
    path: &mut Vec<(&'a str, usize)>,
    visit: &mut impl FnMut(&[(&str, usize)], &mut Number),
) {
    let children: Box<dyn Iterator<Item = _>> = match value {
        Value::Number(number) => return visit(path, number),
        Value::Array(items) => {
            Box::new(items.iter_mut().enumerate().map(|(index, item)| (("", index), item)))
        }
        Value::Object(fields) => Box::new(fields.iter_mut().map(|(key, field)| ((key.as_str(), 0), field))),
        _ => return,
    };
    for (segment, child) in children {
        path.push(segment);
        visit_numbers(child, path, visit);
        path.pop();
    }
}

pub struct RowIdGenerator {
    batch_hash: Uuid,
    /// The number of ids assigned or skipped for each content hash.
    id_counts: HashMap<Uuid, u32>,
    /// Skipped ids, by content hash and the digest of the id's existing run.
    skipped_ids: HashMap<(Uuid, DigitsDigest), VecDeque<SubjectToken>>,
}

impl RowIdGenerator {
    pub fn new(workflow: &str, batch: &str) -> Self {
        let batch_hash = ids::derive_uuid(ids::ROOT_UUID, &format!("batch/{workflow}/{batch}"));
        Self { batch_hash, id_counts: HashMap::new(), skipped_ids: HashMap::new() }
    }

    /// `find_digits` returns the digest of the existing run with an id, if it is known.
    pub async fn assign_id(
        &mut self,
        row: &RowContent,
        find_digits: impl AsyncFn(&SubjectToken) -> Result<Option<DigitsDigest>>,
    ) -> Result<SubjectToken> {
        let content_hash = ids::derive_uuid(self.batch_hash, &row.rounded_json);
        if let Some(id) = self.skipped_ids.get_mut(&(content_hash, row.digits)).and_then(VecDeque::pop_front)
        {
            return Ok(id);
        }
        loop {
            let count = self.id_counts.entry(content_hash).or_default();
            *count += 1;
            let id = ids::derive_uuid(content_hash, &count.to_string()).into();
            match find_digits(&id).await? {
                Some(digits) if digits != row.digits => {
                    self.skipped_ids.entry((content_hash, digits)).or_default().push_back(id)
                }
                _ => return Ok(id),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `existing` are the rows that have run, by id.
    async fn assign_ids(batch: &str, rows: &[&str], existing: &[(&SubjectToken, &str)]) -> Vec<SubjectToken> {
        let (mut ids, mut assigned) = (RowIdGenerator::new("triage", batch), Vec::new());
        let find_digits = async |id: &SubjectToken| {
            let row = existing.iter().find(|(existing_id, _)| *existing_id == id);
            Ok(row.map(|(_, row)| RowContent::parse(row).unwrap().digits))
        };
        for row in rows {
            assigned.push(ids.assign_id(&RowContent::parse(row).unwrap(), &find_digits).await.unwrap());
        }
        assigned
    }

    #[tokio::test]
    async fn ids_are_stable_under_reordering_and_distinct_for_duplicate_rows() {
        let (duplicate, other) = (r#"{"a": 1, "b": 2}"#, r#"{"a": 2}"#);
        let ids = assign_ids("march", &[duplicate, duplicate, other], &[]).await;
        assert_ne!(ids[0], ids[1]);
        assert_ne!(assign_ids("april", &[duplicate], &[]).await[0], ids[0]);
        let reordered = assign_ids("march", &[other, r#"{"b": 2, "a": 1}"#, duplicate], &[]).await;
        assert_eq!(reordered, [2, 0, 1].map(|index| ids[index].clone()));
    }

    #[tokio::test]
    async fn ids_are_those_that_version_0_1_derived() {
        for (row, expected) in [
            (r#"{"b": "发票", "a": [1, -2, null]}"#, "fe1339bcc47f5f4686c6977dfc37e885"),
            (r#"{"price": 19.90, "count": 1E2, "zero": -0}"#, "ebfef385adb25277af298a3bd1a81be2"),
            (r#"{"order": 12345678901234567890123456}"#, "1f4cebbf1d9754d488dff2bfd6274d24"),
            (r#"{"small": 0.00000010, "large": -9223372036854775809}"#, "74c81022c87750699a8b8be63e60100f"),
        ] {
            assert_eq!(&*assign_ids("march", &[row], &[]).await[0], expected, "{row}");
        }
    }

    #[tokio::test]
    async fn rows_that_differ_only_beyond_64_bits_keep_their_own_ids() {
        let rows =
            ["[12345678901234567890123451]", "[12345678901234567890123452]", "[12345678901234567890123453]"];
        let first = assign_ids("march", &rows[..2], &[]).await;
        let existing = [(&first[0], rows[0]), (&first[1], rows[1])];
        let second = assign_ids("march", &[rows[2], rows[1], rows[0]], &existing).await;
        assert!(!first.contains(&second[0]));
        assert_eq!((&second[1], &second[2]), (&first[1], &first[0]));
    }
}
