//! The kinds of column. Each gathers the values of one row group.

use bytes::Bytes;
use parquet::column::writer::{ColumnCloseResult, get_column_writer, get_typed_column_writer};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::SerializedPageWriter;
use parquet::schema::types::ColumnDescPtr;

use super::labels::Labels;

/// Where a column's rows go.
pub(super) struct Destination<'a> {
    pub(super) column: ColumnDescPtr,
    pub(super) properties: WriterPropertiesPtr,
    pub(super) pages: SerializedPageWriter<'a, Vec<u8>>,
}

impl Destination<'_> {
    fn write<T: DataType>(self, values: &[T::T], presence: Option<&[i16]>) -> Result<ColumnCloseResult> {
        let writer = get_column_writer(self.column, self.properties, Box::new(self.pages));
        let mut writer = get_typed_column_writer::<T>(writer);
        writer.write_batch(values, presence, None)?;
        writer.close()
    }
}

pub(super) trait Column {
    /// Its line in a schema.
    fn declaration(&self, name: &str) -> String;

    /// Writes its rows, and forgets them.
    fn drain(&mut self, to: Destination<'_>) -> Result<ColumnCloseResult>;
}

impl Column for Labels {
    fn declaration(&self, name: &str) -> String {
        format!("required binary {name} (STRING);")
    }

    fn drain(&mut self, to: Destination<'_>) -> Result<ColumnCloseResult> {
        self.write(to.column, to.pages)
    }
}

impl Column for Vec<bool> {
    fn declaration(&self, name: &str) -> String {
        format!("required boolean {name};")
    }

    fn drain(&mut self, to: Destination<'_>) -> Result<ColumnCloseResult> {
        let written = to.write::<BoolType>(self, None);
        self.clear();
        written
    }
}

/// Signed, as Spark has no other kind.
#[derive(Default)]
pub(super) struct Numbers(Vec<i64>);

impl Numbers {
    #[inline]
    pub(super) fn push(&mut self, number: u64) {
        self.0.push(number.try_into().unwrap_or(i64::MAX));
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }
}

impl Column for Numbers {
    fn declaration(&self, name: &str) -> String {
        format!("required int64 {name};")
    }

    fn drain(&mut self, to: Destination<'_>) -> Result<ColumnCloseResult> {
        let written = to.write::<Int64Type>(&self.0, None);
        self.0.clear();
        written
    }
}

#[derive(Default)]
pub(super) struct OptionalNumbers {
    numbers: Numbers,
    presence: Vec<i16>,
}

impl OptionalNumbers {
    #[inline]
    pub(super) fn push(&mut self, number: Option<u64>) {
        self.presence.push(number.is_some().into());
        if let Some(number) = number {
            self.numbers.push(number);
        }
    }
}

impl Column for OptionalNumbers {
    fn declaration(&self, name: &str) -> String {
        format!("optional int64 {name};")
    }

    fn drain(&mut self, to: Destination<'_>) -> Result<ColumnCloseResult> {
        let written = to.write::<Int64Type>(&self.numbers.0, Some(&self.presence));
        self.numbers.0.clear();
        self.presence.clear();
        written
    }
}

/// Texts that may all differ.
#[derive(Default)]
pub(super) struct OptionalTexts {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    presence: Vec<i16>,
}

impl OptionalTexts {
    /// Adds what `write` appends, or a null if that is nothing.
    #[inline]
    pub(super) fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        let is_present = self.bytes.len() > start;
        self.presence.push(is_present.into());
        if is_present {
            self.ends.push(self.bytes.len());
        }
    }

    pub(super) fn push(&mut self, text: Option<&str>) {
        self.push_with(|out| out.extend(text.unwrap_or_default().as_bytes()));
    }

    pub(super) fn text_bytes(&self) -> usize {
        self.bytes.len()
    }
}

impl Column for OptionalTexts {
    fn declaration(&self, name: &str) -> String {
        format!("optional binary {name} (STRING);")
    }

    fn drain(&mut self, to: Destination<'_>) -> Result<ColumnCloseResult> {
        let (bytes, mut start) = (Bytes::from(std::mem::take(&mut self.bytes)), 0);
        let text = |end| ByteArray::from(bytes.slice(std::mem::replace(&mut start, end)..end));
        let texts: Vec<_> = self.ends.drain(..).map(text).collect();
        let written = to.write::<ByteArrayType>(&texts, Some(&self.presence));
        drop(texts);
        self.bytes = bytes.into();
        self.bytes.clear();
        self.presence.clear();
        written
    }
}
