//! Turns safetensors into a Q8_0 GGUF file, once. The file holds weights only, with rows in their original order.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, UNIX_EPOCH};

use candle_core::Device;
use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
use candle_core::safetensors::MmapedSafetensors;
use sha2::{Digest, Sha256};

use super::check_cancel;
use crate::{Error, Progress, Result};

/// Part of each cached file's name. Raise it when the conversion changes.
const VERSION: u32 = 1;

const GGUF_NAMES: [(&str, &str); 15] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

/// The cached file for `shards`, made now if there is none.
pub fn quantised(
    shards: &[PathBuf],
    cache_dir: &Path,
    cancel: &AtomicBool,
    progress: &mut dyn FnMut(Progress),
) -> Result<PathBuf> {
    let path = cache_dir.join(format!("{}-q8_0.gguf", fingerprint(shards)?));
    if path.exists() {
        return Ok(path);
    }
    fs::create_dir_all(cache_dir).map_err(Error::io(cache_dir))?;
    let lock = File::create(path.with_extension("lock")).map_err(Error::io(cache_dir))?;
    while let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
        check_cancel(cancel)?;
        std::thread::sleep(Duration::from_millis(100));
    }
    if !path.exists() {
        let tensors = quantise(shards, cancel, progress)?;
        // Under the lock one name will do, and what a killed process left is overwritten.
        let draft = path.with_extension("incomplete");
        let written = write(&draft, &tensors).and_then(|()| fs::rename(&draft, &path));
        written.inspect_err(|_| drop(fs::remove_file(&draft))).map_err(Error::io(&path))?;
    }
    Ok(path)
}

/// Changes when any shard does, without reading gigabytes.
fn fingerprint(shards: &[PathBuf]) -> Result<String> {
    let mut hasher = Sha256::new_with_prefix(VERSION.to_le_bytes());
    for shard in shards {
        let real = fs::canonicalize(shard).map_err(Error::io(shard))?;
        let metadata = fs::metadata(&real).map_err(Error::io(shard))?;
        let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        hasher.update(format!("{real:?} {} {modified:?}\n", metadata.len()));
    }
    Ok(hex::encode(&hasher.finalize()[..12]))
}

fn quantise(
    shards: &[PathBuf],
    cancel: &AtomicBool,
    progress: &mut dyn FnMut(Progress),
) -> Result<Vec<(String, QTensor)>> {
    let unusable = Error::unusable(&shards[0]);
    // SAFETY: the mappings are only read. Model files are replaced by renaming, never rewritten in place.
    #[allow(unsafe_code)]
    let files = unsafe { MmapedSafetensors::multi(shards) }.map_err(&unusable)?;
    let views = files.tensors();
    let (mut done, total) = (0, views.iter().map(|(_, view)| view.data().len() as u64).sum());
    progress(Progress { done, total });
    let mut tensors = Vec::new();
    for (name, view) in views {
        check_cancel(cancel)?;
        let fits_blocks = matches!(view.shape(), [_, columns] if columns.is_multiple_of(GgmlDType::Q8_0.block_size()));
        let dtype = if fits_blocks { GgmlDType::Q8_0 } else { GgmlDType::F32 };
        let tensor = files.load(&name, &Device::Cpu).and_then(|tensor| QTensor::quantize(&tensor, dtype));
        tensors.push((gguf_name(&name), tensor.map_err(&unusable)?));
        done += view.data().len() as u64;
        progress(Progress { done, total });
    }
    Ok(tensors)
}

pub fn gguf_name(name: &str) -> String {
    GGUF_NAMES.iter().fold(name.into(), |name, (from, to)| name.replace(from, to))
}

fn write(path: &Path, tensors: &[(String, QTensor)]) -> std::io::Result<()> {
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    let mut file = BufWriter::new(File::create(path)?);
    gguf_file::write(&mut file, &[], &tensors).map_err(|error| match error {
        candle_core::Error::Io(error) => error,
        other => std::io::Error::other(other.to_string()),
    })?;
    file.flush()?;
    file.get_ref().sync_all()
}
