//! The bytes that a chunked object holds.

use std::io::{self, Cursor, Read};

use bytes::Bytes;
use hopwise_protocol::wire::{Body, Envelope, is_compressed_document};
use lz4_flex::frame::FrameDecoder;
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint},
};

use crate::{Error, Result};

/// The field number of `Envelope.document`.
const DOCUMENT_FIELD_NUMBER: u32 = 27;

pub(super) struct BlobContent {
    prefix: Bytes,
    /// An LZ4 frame, whose decompressed content follows `prefix`.
    frame: Option<Bytes>,
}

impl From<Bytes> for BlobContent {
    fn from(bytes: Bytes) -> Self {
        Self { prefix: bytes, frame: None }
    }
}

impl BlobContent {
    /// Encodes `envelope` with its document uncompressed, because compression hides the values that the
    /// document shares with other blobs. The uncompressed document is never in memory as a whole.
    pub fn from_envelope(envelope: &Envelope) -> Result<Self> {
        let frame = match &envelope.body {
            Some(Body::Document(frame)) if is_compressed_document(frame) => frame.clone(),
            _ => return Ok(envelope.to_bytes().into()),
        };
        let size_bytes =
            io::copy(&mut FrameDecoder::new(&frame[..]), &mut io::sink()).map_err(Error::malformed)?;
        let mut prefix = Envelope { body: None, ..envelope.clone() }.encode_to_vec();
        encode_key(DOCUMENT_FIELD_NUMBER, WireType::LengthDelimited, &mut prefix);
        encode_varint(size_bytes, &mut prefix);
        Ok(Self { prefix: prefix.into(), frame: Some(frame) })
    }

    pub fn open_reader(&self) -> Box<dyn Read + Send> {
        let prefix = Cursor::new(self.prefix.clone());
        match self.frame.clone() {
            Some(frame) => Box::new(prefix.chain(FrameDecoder::new(Cursor::new(frame)))),
            None => Box::new(prefix),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_is_stored_uncompressed_and_decodes_to_the_same_value() {
        let text = "value ".repeat(1000);
        let envelope = Envelope::new("id", Body::encode_document(&text).unwrap());
        let mut bytes = Vec::new();
        BlobContent::from_envelope(&envelope).unwrap().open_reader().read_to_end(&mut bytes).unwrap();
        assert!(bytes.ends_with(format!("\"{text}\"").as_bytes()));
        let decoded = Envelope::from_bytes(bytes.into()).unwrap();
        assert_eq!(decoded.message_id, "id");
        assert_eq!(decoded.body.unwrap().decode_document::<String>().unwrap(), text);
    }
}
