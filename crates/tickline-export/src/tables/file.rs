//! One Parquet file. Threads encode their row groups by themselves, and take turns only to append them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;
use tickline_report::check_replaceable;
use tickline_timeline::{AtomicFile, Error};

use super::columns::{Column, Destination};
use crate::shared::{failure, lock, unshare};

/// A row group is written at either size. Each thread holds one of each table.
const GROUP_ROWS: usize = 128 * 1024;
const GROUP_TEXT_BYTES: usize = 4 << 20;
/// The encoder copies a page several times, which is quick while it fits the CPU's cache.
const PAGE_BYTES: usize = 64 << 10;

/// The columns of a table.
pub(super) trait Rows: Default {
    const TABLE: &str;

    /// Each with its name, in order.
    fn columns(&mut self) -> Vec<(&'static str, &mut dyn Column)>;

    fn len(&self) -> usize;

    /// Of the texts that do not come from a site.
    fn text_bytes(&self) -> usize;

    #[inline]
    fn is_full(&self) -> bool {
        self.len() >= GROUP_ROWS || self.text_bytes() >= GROUP_TEXT_BYTES
    }
}

pub(super) struct File {
    path: PathBuf,
    schema: SchemaDescriptor,
    properties: WriterPropertiesPtr,
    writer: Mutex<SerializedFileWriter<AtomicFile>>,
}

impl File {
    pub(super) fn create<R: Rows>(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(R::TABLE).with_extension("parquet");
        check_replaceable(&path, |path| is_table(path, R::TABLE))?;
        let lines: String = R::default().columns().iter().map(|(name, column)| column.declaration(name)).collect();
        let message = parse_message_type(&format!("message {} {{ {lines} }}", R::TABLE)).map_err(failure(&path))?;
        let schema = SchemaDescriptor::new(Arc::new(message));
        let properties = Arc::new(properties(&schema));
        let writer =
            SerializedFileWriter::new(AtomicFile::create(&path, None)?, schema.root_schema_ptr(), properties.clone());
        let writer = Mutex::new(writer.map_err(failure(&path))?);
        Ok(Self { path, schema, properties, writer })
    }

    /// Writes the rows as one group, and forgets them.
    #[inline(never)]
    pub(super) fn append(&self, rows: &mut impl Rows) -> Result<(), Error> {
        if rows.len() == 0 { Ok(()) } else { self.try_append(rows.columns()).map_err(failure(&self.path)) }
    }

    fn try_append(&self, columns: Vec<(&str, &mut dyn Column)>) -> Result<(), ParquetError> {
        let mut encoded = Vec::new();
        for ((_, values), column) in columns.into_iter().zip(self.schema.columns()) {
            let mut bytes = TrackedWrite::new(Vec::new());
            let pages = SerializedPageWriter::new(&mut bytes);
            let chunk =
                values.drain(Destination { column: column.clone(), properties: self.properties.clone(), pages })?;
            encoded.push((Bytes::from(bytes.into_inner()?), chunk));
        }
        let mut writer = lock(&self.writer);
        let mut group = writer.next_row_group()?;
        encoded.into_iter().try_for_each(|(bytes, chunk)| group.append_column(&bytes, chunk))?;
        group.close().map(drop)
    }

    /// Writes the footer.
    pub(super) fn complete(self) -> Result<AtomicFile, Error> {
        unshare(self.writer).into_inner().map_err(failure(&self.path))
    }
}

/// Whether Tickline wrote this table. Other tools give the schema a name of their own.
fn is_table(path: &Path, table: &str) -> bool {
    let Ok(file) = std::fs::File::open(path) else { return false };
    let Ok(metadata) = ParquetMetaDataReader::new().parse_and_finish(&file) else { return false };
    let schema = metadata.file_metadata().schema_descr();
    schema.name() == table && schema.columns().iter().any(|column| column.name() == "capture")
}

fn properties(schema: &SchemaDescriptor) -> WriterProperties {
    // Indexes of pages would stay in memory until the footer.
    let all = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_compression(Compression::SNAPPY);
    let numbers = schema.columns().iter().filter(|column| column.physical_type() == Type::INT64);
    let packed = numbers.fold(all, |all, column| {
        all.set_column_encoding(column.path().clone(), Encoding::DELTA_BINARY_PACKED)
            .set_column_statistics_enabled(column.path().clone(), EnabledStatistics::Chunk)
    });
    packed.build()
}
