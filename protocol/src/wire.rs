//! The protobuf messages, generated from `proto/`, and their encoding.

use std::io::Read;

use bytes::Bytes;
use prost::Message;
use serde::{Serialize, de::DeserializeOwned};

use crate::DecodeError;

include!(concat!(env!("OUT_DIR"), "/hopwise.v1.rs"));

pub use envelope::Body;

/// The newest format version that this build reads and writes.
pub const CURRENT_FORMAT: u32 = 2;

/// The newest format that a release has stored. The tests keep fixtures of each format up to it.
pub const RELEASED_FORMAT: u32 = 1;

/// The format of the messages that workers and clients exchange with an orchestrator. Format 2 only
/// adds fields to them that a reader may ignore, so programs can be upgraded in any order.
pub const BASE_FORMAT: u32 = 1;

/// The header that carries the format version on messages stored as JSON.
pub const FORMAT_HEADER: &str = "Hopwise-Format";

pub const PROTOBUF_CONTENT_TYPE: &str = "application/protobuf";

/// The name of the served tool that `AgentWork.tracks_evidence` enables. It is never sent to a model.
pub const VERIFY_CITATIONS_TOOL: &str = "hopwise_verify_citations";

pub const NANO_USD_PER_USD: f64 = 1e9;

pub fn to_usd(nano_usd: u64) -> f64 {
    nano_usd as f64 / NANO_USD_PER_USD
}

pub fn from_usd(usd: f64) -> u64 {
    (usd * NANO_USD_PER_USD).round() as u64
}

/// Whether `document` starts with the magic number of an LZ4 frame, which JSON cannot.
pub fn is_compressed_document(document: &[u8]) -> bool {
    document.starts_with(&0x184D_2204_u32.to_le_bytes())
}

impl Envelope {
    pub fn new(message_id: impl Into<String>, body: Body) -> Self {
        Self {
            format: body.get_min_format(),
            message_id: message_id.into(),
            body: Some(body),
            ..Self::default()
        }
    }

    pub fn to_bytes(&self) -> Bytes {
        self.encode_to_vec().into()
    }

    pub fn from_bytes(bytes: Bytes) -> Result<Self, DecodeError> {
        Self::decode(bytes).map_err(DecodeError::malformed)?.validate_format()
    }

    fn validate_format(self) -> Result<Self, DecodeError> {
        match self.format {
            0 => Err(DecodeError::malformed("the envelope has no `format`; set it to 1")),
            BASE_FORMAT..=CURRENT_FORMAT => Ok(self),
            newer => Err(DecodeError::NewerFormat(newer)),
        }
    }

    /// The size of the blob that this envelope refers to, or 0.
    pub fn get_blob_size(&self) -> u64 {
        if let Some(Body::Blob(blob)) = &self.body { blob.size } else { 0 }
    }

    /// The envelopes of a batch. Any other envelope is returned as the only element.
    pub fn unbatch(self) -> Vec<Result<Self, DecodeError>> {
        match self.body {
            Some(Body::Batch(batch)) => batch.envelopes.into_iter().map(Self::validate_format).collect(),
            _ => vec![Ok(self)],
        }
    }

    /// Creates a span that adds this envelope's ids to every log line within it.
    pub fn create_span(&self) -> tracing::Span {
        tracing::error_span!(
            "message",
            run_id = self.run_id,
            task_id = self.task_id,
            message_id = self.message_id,
            hop_count = self.hop_count
        )
    }
}

impl Body {
    /// The oldest format that reads this body correctly. Events and documents depend on run behaviour,
    /// so an older orchestrator must exit at them instead of computing a different state.
    fn get_min_format(&self) -> u32 {
        match self {
            Self::Event(_) | Self::Document(_) => CURRENT_FORMAT,
            _ => BASE_FORMAT,
        }
    }

    /// Serializes `value` as JSON in an LZ4 frame.
    pub fn encode_document(value: &impl Serialize) -> Result<Self, DecodeError> {
        // Buffered, because `serde_json` makes many small writes, which are slow in the LZ4 encoder.
        let mut buffer = std::io::BufWriter::new(lz4_flex::frame::FrameEncoder::new(Vec::new()));
        serde_json::to_writer(&mut buffer, value).map_err(DecodeError::malformed)?;
        let frame = buffer.into_inner().map_err(DecodeError::malformed)?;
        Ok(Self::Document(frame.finish().map_err(DecodeError::malformed)?.into()))
    }

    pub fn decode_document<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        let Self::Document(frame) = self else { return Err(DecodeError::malformed("expected a document")) };
        if !is_compressed_document(frame) {
            return serde_json::from_slice(frame).map_err(DecodeError::malformed);
        }
        let mut json = Vec::new();
        lz4_flex::frame::FrameDecoder::new(&frame[..])
            .read_to_end(&mut json)
            .map_err(DecodeError::malformed)?;
        serde_json::from_slice(&json).map_err(DecodeError::malformed)
    }
}

impl Usage {
    pub fn sum_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    pub fn add(&mut self, other: &Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        if let Some(cost) = other.cost {
            self.cost = Some(cost.saturating_add(self.cost.unwrap_or(0)));
        }
        self.model_calls = self.model_calls.saturating_add(other.model_calls);
        self.tool_calls = self.tool_calls.saturating_add(other.tool_calls);
        self.combine_estimates(other, u64::saturating_add);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.input_tokens = self.input_tokens.saturating_sub(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_sub(other.output_tokens);
        self.cost = self.cost.map(|cost| cost.saturating_sub(other.cost.unwrap_or(0)));
        self.model_calls = self.model_calls.saturating_sub(other.model_calls);
        self.tool_calls = self.tool_calls.saturating_sub(other.tool_calls);
        self.combine_estimates(other, u64::saturating_sub);
    }

    fn combine_estimates(&mut self, other: &Self, operator: fn(u64, u64) -> u64) {
        self.estimated_input_tokens = operator(self.estimated_input_tokens, other.estimated_input_tokens);
        self.estimated_output_tokens = operator(self.estimated_output_tokens, other.estimated_output_tokens);
        self.estimated_cost = operator(self.estimated_cost, other.estimated_cost);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_outcome() -> Envelope {
        let success = Success { output_json: "{\"a\":1}".into(), ..Success::default() };
        let outcome =
            Outcome { dispatch: 1, end: Some(outcome::End::Success(success)), ..Outcome::default() };
        Envelope::new("id", Body::Outcome(outcome))
    }

    #[test]
    fn a_newer_format_is_distinguished_from_malformed_bytes() {
        let newer = Envelope { format: CURRENT_FORMAT + 1, ..build_outcome() };
        std::assert_matches!(Envelope::from_bytes(newer.to_bytes()), Err(DecodeError::NewerFormat(_)));
        std::assert_matches!(Envelope::from_bytes(Bytes::new()), Err(DecodeError::Malformed(_)));
        std::assert_matches!(Envelope::from_bytes("{}".into()), Err(DecodeError::Malformed(_)));
    }

    #[test]
    fn corrupted_bytes_are_rejected_or_round_trip() {
        let batch = Envelope::new("", Body::Batch(Batch { envelopes: vec![build_outcome(); 3] })).to_bytes();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut bytes = batch.to_vec();
            for _ in 0..random.usize(1..4) {
                let index = random.usize(..bytes.len());
                bytes[index] = random.u8(..);
            }
            bytes.truncate(random.usize(bytes.len() / 2..=bytes.len()));
            if let Ok(envelope) = Envelope::from_bytes(bytes.into()) {
                assert_eq!(Envelope::from_bytes(envelope.to_bytes()).unwrap(), envelope);
            }
        }
    }

    #[test]
    fn deep_nesting_is_rejected() {
        let wrap_in_batch = |inner| Envelope::new("", Body::Batch(Batch { envelopes: vec![inner] }));
        let nested = (0..200).fold(build_outcome(), |inner, _| wrap_in_batch(inner));
        std::assert_matches!(Envelope::from_bytes(nested.to_bytes()), Err(DecodeError::Malformed(_)));
    }
}
