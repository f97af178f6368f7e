//! Generates large inputs.

/// Builds text that does not compress, and that shares no chunk with the text of another `seed`.
pub fn build_random_text(seed: u64, size_bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..size_bytes).map(|_| random.alphanumeric()).collect()
}
