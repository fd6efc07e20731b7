//! GGUF files, mapped into memory. candle's kernels read the mapping, so loading copies nothing.

use std::fs::File;
use std::io::Cursor;
use std::marker::PhantomData;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use candle_core::quantized::gguf_file::{Content, TensorInfo, Value};
use candle_core::quantized::{GgmlDType, GgmlType, QStorage, QTensor, QuantizedType, k_quants as k};
use candle_core::{CpuStorage, Device, Tensor};
use half::{bf16, f16};
use memmap2::Mmap;

use crate::{Error, Result};

pub struct Weights {
    /// Never empty. The first shard holds the metadata.
    shards: Vec<(Content, Arc<Mmap>)>,
}

impl Weights {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        Ok(Self { shards: paths.iter().map(|path| open_shard(path)).collect::<Result<_>>()? })
    }

    pub fn header(&mut self) -> &mut Content {
        &mut self.shards[0].0
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.shards[0].0.metadata.get(key)?.to_string().ok().map(String::as_str)
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        match self.shards[0].0.metadata.get(key)? {
            Value::F32(number) => Some(f64::from(*number)),
            Value::I32(number) => Some(f64::from(*number)),
            other => other.to_u64().ok().map(|number| number as f64),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.shards.iter().flat_map(|(content, _)| content.tensor_infos.keys())
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_ok()
    }

    pub fn rows(&self, name: &str) -> Result<usize, String> {
        Ok(self.find(name)?.0.shape.dims().first().copied().unwrap_or_default())
    }

    pub fn matrix(&self, name: &str, rows: usize, columns: usize) -> Result<Matrix, String> {
        Ok(Matrix { tensor: Arc::new(self.tensor(name, &[rows, columns])?), columns })
    }

    pub fn vector(&self, name: &str, length: usize) -> Result<Vec<f32>, String> {
        let values = self.tensor(name, &[length])?.dequantize(&Device::Cpu);
        values.and_then(|values| values.to_vec1()).map_err(|error| error.to_string())
    }

    fn find(&self, name: &str) -> Result<(&TensorInfo, u64, &Arc<Mmap>), String> {
        let mut shards = self.shards.iter();
        shards
            .find_map(|(content, map)| Some((content.tensor_infos.get(name)?, content.tensor_data_offset, map)))
            .ok_or_else(|| format!("it has no tensor `{name}`"))
    }

    fn tensor(&self, name: &str, dimensions: &[usize]) -> Result<QTensor, String> {
        let (info, data_start, map) = self.find(name)?;
        if info.shape.dims() != dimensions || dimensions.contains(&0) {
            return Err(format!("tensor `{name}` is {:?}, and should be {dimensions:?}", info.shape.dims()));
        }
        let bytes = || {
            let values = dimensions.iter().try_fold(1_usize, |product, size| product.checked_mul(*size))?;
            let length = (values / info.ggml_dtype.block_size()).checked_mul(info.ggml_dtype.type_size())?;
            let start = usize::try_from(data_start.checked_add(info.offset)?).ok()?;
            Some(start..start.checked_add(length)?)
        };
        let mapped = match info.ggml_dtype {
            GgmlDType::F32 => Mapped::<f32>::boxed,
            GgmlDType::F16 => Mapped::<f16>::boxed,
            GgmlDType::BF16 => Mapped::<bf16>::boxed,
            GgmlDType::Q4_0 => Mapped::<k::BlockQ4_0>::boxed,
            GgmlDType::Q4_1 => Mapped::<k::BlockQ4_1>::boxed,
            GgmlDType::Q5_0 => Mapped::<k::BlockQ5_0>::boxed,
            GgmlDType::Q5_1 => Mapped::<k::BlockQ5_1>::boxed,
            GgmlDType::Q8_0 => Mapped::<k::BlockQ8_0>::boxed,
            GgmlDType::Q2K => Mapped::<k::BlockQ2K>::boxed,
            GgmlDType::Q3K => Mapped::<k::BlockQ3K>::boxed,
            GgmlDType::Q4K => Mapped::<k::BlockQ4K>::boxed,
            GgmlDType::Q5K => Mapped::<k::BlockQ5K>::boxed,
            GgmlDType::Q6K => Mapped::<k::BlockQ6K>::boxed,
            other => return Err(format!("tensor `{name}` is of type {other:?}, which xr does not support")),
        };
        let storage = bytes().and_then(|bytes| mapped(map, bytes));
        let storage = storage.ok_or_else(|| format!("the file is cut short or damaged at tensor `{name}`"))?;
        QTensor::new(QStorage::Cpu(storage), dimensions).map_err(|error| error.to_string())
    }
}

fn open_shard(path: &Path) -> Result<(Content, Arc<Mmap>)> {
    let file = File::open(path).map_err(Error::io(path))?;
    // SAFETY: the mapping is only read. Model files are replaced by renaming, never rewritten in place.
    #[allow(unsafe_code)]
    let map = unsafe { Mmap::map(&file) }.map_err(Error::io(path))?;
    if !map.starts_with(b"GGUF") {
        return Err(Error::unusable(path)("it is not a GGUF file (for safetensors, name the folder)"));
    }
    if has_bad_alignment(&map) {
        return Err(Error::unusable(path)("its `general.alignment` is not a positive 32-bit number"));
    }
    let content = Content::read(&mut Cursor::new(&map[..])).map_err(Error::unusable(path))?;
    Ok((content, Arc::new(map)))
}

/// candle's reader divides by this value without checking it.
fn has_bad_alignment(file: &[u8]) -> bool {
    const KEY: &[u8] = b"\x11\0\0\0\0\0\0\0general.alignment";
    const LARGEST_HEADER: usize = 16 << 20;
    let mut entries = file[..file.len().min(LARGEST_HEADER)].windows(KEY.len() + 8);
    let value = entries.find_map(|entry| entry.strip_prefix(KEY));
    value.is_some_and(|value| value[..4] != [4, 0, 0, 0] || value[4..] == [0; 4])
}

#[derive(Clone)]
pub struct Matrix {
    tensor: Arc<QTensor>,
    columns: usize,
}

impl Matrix {
    /// Multiplies each of the vectors that lie end to end in `inputs`.
    pub fn apply(&self, inputs: &[f32]) -> Result<Vec<f32>> {
        let inputs = Tensor::from_slice(inputs, (inputs.len() / self.columns, self.columns), &Device::Cpu);
        values(inputs.and_then(|inputs| inputs.apply_op1_no_bwd(self.tensor.as_ref())))
    }

    pub fn rows(&self, indices: &[u32]) -> Result<Vec<f32>> {
        values(Tensor::new(indices, &Device::Cpu).and_then(|indices| self.tensor.embedding(&indices)))
    }
}

fn values(tensor: candle_core::Result<Tensor>) -> Result<Vec<f32>> {
    tensor.and_then(|tensor| tensor.flatten_all()?.to_vec1()).map_err(Error::inference)
}

/// A run of quantised blocks inside a mapping.
struct Mapped<Block> {
    map: Arc<Mmap>,
    bytes: Range<usize>,
    block: PhantomData<Block>,
}

impl<Block: GgmlType + 'static> Mapped<Block> {
    fn boxed(map: &Arc<Mmap>, bytes: Range<usize>) -> Option<Box<dyn QuantizedType>> {
        let aligned = map.get(bytes.clone())?.as_ptr().cast::<Block>().is_aligned();
        aligned.then(|| Box::new(Self { map: map.clone(), bytes, block: PhantomData }) as _)
    }

    #[allow(unsafe_code)]
    fn blocks(&self) -> &[Block] {
        // SAFETY: `boxed` checked the bounds and the alignment, `self` keeps the mapping alive, and a block holds only
        // integers and floats, for which any bits are valid.
        unsafe { std::slice::from_raw_parts(self.as_ptr().cast(), self.bytes.len() / size_of::<Block>()) }
    }
}

impl<Block: GgmlType + 'static> QuantizedType for Mapped<Block> {
    fn dtype(&self) -> GgmlDType {
        Block::DTYPE
    }

    fn matmul_t(&self, mkn: (usize, usize, usize), lhs: &[f32], dst: &mut [f32]) -> candle_core::Result<()> {
        k::matmul(mkn, lhs, self.blocks(), dst)
    }

    fn matmul_t_f16(&self, _: (usize, usize, usize), _: &[f16], _: &mut [f16]) -> candle_core::Result<()> {
        candle_core::bail!("activations are always f32")
    }

    fn embedding(&self, ids: &[u32], _rows: usize, width: usize) -> candle_core::Result<CpuStorage> {
        let mut values = vec![0.0; ids.len() * width];
        for (id, row) in ids.iter().zip(values.chunks_exact_mut(width)) {
            match self.blocks().chunks_exact(width / Block::BLCK_SIZE).nth(*id as usize) {
                Some(blocks) => Block::to_float(blocks, row),
                None => candle_core::bail!("the tokenizer has a token {id}, and the weights do not"),
            }
        }
        Ok(CpuStorage::F32(values))
    }

    fn dequantize(&self, count: usize) -> candle_core::Result<CpuStorage> {
        self.embedding(&[0], 1, count)
    }

    fn storage_size_in_bytes(&self) -> usize {
        self.bytes.len()
    }

    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn as_ptr(&self) -> *const u8 {
        self.map[self.bytes.clone()].as_ptr()
    }

    fn block_size(&self) -> usize {
        Block::BLCK_SIZE
    }

    fn from_float(&mut self, _: &[f32]) {
        unreachable!("candle quantises only into storage that it has allocated")
    }

    fn from_float_imatrix(&mut self, values: &[f32], _: &[f32], _: usize) {
        self.from_float(values);
    }
}
