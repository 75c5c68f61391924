//! The value of `--token-file`.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, bail};
use secrecy::SecretString;

use crate::model::text::decode;

const MAX_TOKEN_BYTES: u64 = 4096;

/// The messages never quote the path, in case the token itself was given in its place.
pub(super) fn read_token(path: &Path) -> anyhow::Result<SecretString> {
    let mut content = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_TOKEN_BYTES + 1).read_to_end(&mut content));
    let length = read.context("cannot read the file that --token-file names")?;
    let text = decode(&content);
    let token = text.trim();
    if token.is_empty() || length as u64 > MAX_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        bail!("the file that --token-file names does not hold a token. Fix: put the token alone in it");
    }
    Ok(token.into())
}
