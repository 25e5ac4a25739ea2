//! Streams the events of a Chrome trace, plain or gzip.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

const GZIP_MAGIC: u8 = 0x1f;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Event {
    pub(super) ph: String,
    pub(super) name: String,
    pub(super) cat: String,
    pub(super) pid: Id,
    pub(super) tid: Id,
    pub(super) id: Id,
    pub(super) ts: Option<Micros>,
    pub(super) dur: Option<Micros>,
    pub(super) args: Option<Map<String, Value>>,
}

/// A number or a text. Some versions of torch put numbers in quotes.
#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Value")]
pub(super) struct Id(pub(super) String);

impl From<Value> for Id {
    fn from(value: Value) -> Self {
        Self(if let Value::String(text) = value { text } else { value.to_string() })
    }
}

impl Id {
    /// If it can be a pid or a tid of the system.
    pub(super) fn number(&self) -> Option<u32> {
        self.0.parse().ok().filter(|number| (1..=1 << 22).contains(number))
    }
}

/// Read from its digits, since a double does not hold the nanoseconds of a large time.
#[derive(Deserialize)]
pub(super) struct Micros(Box<RawValue>);

impl Micros {
    pub(super) fn ns(&self) -> Option<i64> {
        let text = self.0.get().trim_matches('"');
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let ns = if text.contains(['e', 'E']) {
            (text.parse::<f64>().ok()? * 1000.0).round() as i64
        } else {
            format!("{whole}{fraction:0<3.3}").parse().ok()?
        };
        // Sums of a few must not overflow.
        (ns.unsigned_abs() < 1 << 61).then_some(ns)
    }
}

/// The keys beside `traceEvents`, which may stand before or after it.
#[derive(Default)]
pub(super) struct Header {
    /// Before torch 2.4 there is none, and times are Unix times.
    pub(super) base_ns: i64,
    pub(super) host: Option<String>,
}

/// Fills `header` as far as it reads.
pub(super) fn read(path: &Path, header: &mut Header, mut take: impl FnMut(Event) -> io::Result<()>) -> io::Result<()> {
    let mut file = BufReader::new(File::open(path)?);
    let is_gzip = file.fill_buf()?.first() == Some(&GZIP_MAGIC);
    let text: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut json = serde_json::Deserializer::from_reader(BufReader::with_capacity(64 * 1024, text));
    Ok(Trace { header, take: &mut take }.deserialize(&mut json)?)
}

/// An object with `traceEvents`, or the list of events itself.
struct Trace<'a> {
    header: &'a mut Header,
    take: &'a mut dyn FnMut(Event) -> io::Result<()>,
}

impl<'de> DeserializeSeed<'de> for Trace<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Trace<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a Chrome trace")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        while let Some(event) = events.next_element()? {
            (self.take)(event).map_err(de::Error::custom)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut keys: A) -> Result<(), A::Error> {
        while let Some(key) = keys.next_key::<String>()? {
            match key.as_str() {
                "traceEvents" => keys.next_value_seed(Trace { header: self.header, take: self.take })?,
                "baseTimeNanoseconds" => {
                    let base = keys.next_value::<Id>()?.0.parse().ok().filter(|base| (0..1 << 62).contains(base));
                    self.header.base_ns =
                        base.ok_or_else(|| de::Error::custom("baseTimeNanoseconds is no Unix time"))?;
                }
                "host_name" => self.header.host = keys.next_value()?,
                _ => _ = keys.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}
