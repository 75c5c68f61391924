//! Writes the model as text, and reads it back.
//!
//! The first line is `startline-forecast VERSION SHA256`, and the rest is JSON with that checksum.

use std::fmt;

use sha2::{Digest, Sha256};

use super::{Forecaster, Model};

pub const MAX_MODEL_BYTES: usize = 256 * 1024;
const FORMAT: &str = "startline-forecast";
/// Raise it when a stored field changes its meaning, or when names are normalized or hashed differently.
const VERSION: &str = "1";

/// Why a stored model cannot be used. Start again with [`Forecaster::default`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DamagedModel {
    NotAModel,
    OtherVersion(u32),
    WrongChecksum,
    Unreadable,
}

impl fmt::Display for DamagedModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAModel => f.write_str("it is not a forecast model"),
            Self::OtherVersion(version) => {
                write!(f, "it has format version {version}, and this release reads {VERSION}")
            }
            Self::WrongChecksum => f.write_str("its checksum is wrong, so it was edited or cut short"),
            Self::Unreadable => f.write_str("its content does not match its format version"),
        }
    }
}

impl std::error::Error for DamagedModel {}

impl Forecaster {
    /// At most [`MAX_MODEL_BYTES`]. If all does not fit, the least useful preceding jobs are left out.
    pub fn save(&self) -> String {
        let mut model = self.model.clone();
        loop {
            let text = Self::with_header(&serde_json::to_string(&model).unwrap_or_default());
            if text.len() <= MAX_MODEL_BYTES || !model.pipelines.shrink() {
                return text;
            }
        }
    }

    pub fn with_header(json: &str) -> String {
        format!("{FORMAT} {VERSION} {}\n{json}", checksum(json))
    }

    pub fn load(text: &str) -> Result<Self, DamagedModel> {
        let (header, json) =
            text.split_once('\n').filter(|_| text.len() <= MAX_MODEL_BYTES).ok_or(DamagedModel::NotAModel)?;
        match header.split(' ').collect::<Vec<_>>()[..] {
            [FORMAT, VERSION, sum] if sum == checksum(json) => {}
            [FORMAT, VERSION, ..] => return Err(DamagedModel::WrongChecksum),
            [FORMAT, version, ..] => {
                return Err(version.parse().map_or(DamagedModel::NotAModel, DamagedModel::OtherVersion));
            }
            _ => return Err(DamagedModel::NotAModel),
        }
        let model: Model = serde_json::from_str(json).map_err(|_| DamagedModel::Unreadable)?;
        Ok(Self { model, ..Self::default() })
    }
}

fn checksum(json: &str) -> String {
    hex::encode(Sha256::digest(json))
}
