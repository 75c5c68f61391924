mod frames;
mod recording;
mod saved;

use std::path::{Path, PathBuf};

use proptest::test_runner::{Config, RngSeed};

use super::{SavedDelivery, saved::parse};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

fn fixture(name: &str) -> String {
    std::fs::read_to_string(fixture_path(name)).unwrap()
}

fn read(text: &str) -> Result<Vec<SavedDelivery>, String> {
    parse(Path::new("f"), text).map_err(|diagnostic| diagnostic.message)
}

/// The deliveries as the terminal shows them.
fn printed(deliveries: &[SavedDelivery]) -> Vec<String> {
    deliveries.iter().map(|saved| format!("{}: {}", saved.location, saved.message)).collect()
}
