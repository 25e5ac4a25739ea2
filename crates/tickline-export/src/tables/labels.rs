//! A column of a few texts that come again and again.
//!
//! The `parquet` crate would hash and count references for every row, which costs more than all the rest of the row. So
//! this makes the dictionary page and the page of its indices, and the crate frames them.

use foldhash::HashMap;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;
use prost::encoding::encode_varint;
use tickline_timeline::entry;

#[derive(Default)]
pub(super) struct Labels {
    indices: HashMap<Box<str>, u32>,
    /// Each text after its length.
    dictionary: Vec<u8>,
    /// The index for each key that the caller has used.
    by_key: Vec<Option<u32>>,
    /// Each an index, and for how many rows it holds.
    runs: Vec<(u32, u32)>,
}

impl Labels {
    pub(super) fn push(&mut self, text: &str) {
        let index = self.index(text);
        self.push_index(index);
    }

    /// `key` is a small number that stands for the text until [`forget_keys`](Self::forget_keys).
    #[inline]
    pub(super) fn push_keyed<T: AsRef<str>>(&mut self, key: usize, text: impl FnOnce() -> T) {
        let index = match self.by_key.get(key) {
            Some(&Some(index)) => index,
            _ => self.learn(key, text().as_ref()),
        };
        self.push_index(index);
    }

    pub(super) fn forget_keys(&mut self) {
        self.by_key.clear();
    }

    pub(super) fn text_bytes(&self) -> usize {
        self.dictionary.len()
    }

    #[cold]
    fn learn(&mut self, key: usize, text: &str) -> u32 {
        let index = self.index(text);
        *entry(&mut self.by_key, key).insert(index)
    }

    fn index(&mut self, text: &str) -> u32 {
        if let Some(&index) = self.indices.get(text) {
            return index;
        }
        let index = self.indices.len() as u32;
        self.indices.insert(text.into(), index);
        self.dictionary.extend((text.len() as u32).to_le_bytes());
        self.dictionary.extend(text.as_bytes());
        index
    }

    #[inline]
    fn push_index(&mut self, index: u32) {
        match self.runs.last_mut() {
            Some((last, rows)) if *last == index => *rows += 1,
            _ => self.runs.push((index, 1)),
        }
    }

    /// The width of an index in bits, then each run in Parquet's RLE form.
    fn index_page(&self) -> Vec<u8> {
        let width = self.indices.len().ilog2() as usize / 8 + 1;
        let mut page = vec![8 * width as u8];
        for &(index, rows) in &self.runs {
            match (u8::try_from(rows << 1), width) {
                (Ok(head @ ..0x80), 1) => page.extend_from_slice(&[head, index as u8]),
                _ => {
                    encode_varint(u64::from(rows) << 1, &mut page);
                    page.extend_from_slice(&index.to_le_bytes()[..width]);
                }
            }
        }
        page
    }

    /// Writes its rows, of which there must be some, and forgets them.
    pub(super) fn write(&mut self, column: ColumnDescPtr, mut pages: impl PageWriter) -> Result<ColumnCloseResult> {
        let rows = self.runs.iter().map(|(_, rows)| rows).sum();
        let mut write = |plain: &[u8], page: &dyn Fn(bytes::Bytes) -> Page| {
            let packed = snap::raw::Encoder::new().compress_vec(plain)?;
            pages.write_page(CompressedPage::new(page(packed.into()), plain.len()))
        };
        let dictionary = write(&self.dictionary, &|buf| Page::DictionaryPage {
            buf,
            num_values: self.indices.len() as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        })?;
        let indices = write(&self.index_page(), &|buf| Page::DataPage {
            buf,
            num_values: rows,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        pages.close()?;
        self.runs.clear();
        *self = Self { runs: std::mem::take(&mut self.runs), ..Self::default() };

        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::SNAPPY)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_num_values(rows.into())
            .set_dictionary_page_offset(Some(dictionary.offset as i64))
            .set_data_page_offset(indices.offset as i64)
            .set_total_compressed_size((dictionary.compressed_size + indices.compressed_size) as i64)
            .set_total_uncompressed_size((dictionary.uncompressed_size + indices.uncompressed_size) as i64)
            .build()?;
        Ok(ColumnCloseResult {
            bytes_written: dictionary.bytes_written + indices.bytes_written,
            rows_written: rows.into(),
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        })
    }
}
