//! What a step or a span says of its batch.

use std::fmt::Write;

use tickline_format::Phase;
use tickline_timeline::Slice;

/// Spreadsheets hold 32,767 characters in a cell, and Python's reader 131,072.
const MAX_LIST_BYTES: usize = 32_000;

#[derive(Default)]
pub(super) struct Batch {
    pub(super) size: Option<u64>,
    /// For prefill and for decode, if the phases are known: how many requests, and their tokens.
    pub(super) phases: Option<[(u64, Option<u64>); 2]>,
    /// As Python would print it.
    pub(super) res_list: String,
    pub(super) dp_rank: Option<u64>,
}

impl Batch {
    /// `None` if it names no members and has no `batch_size`.
    pub(super) fn of(slice: &Slice<'_>) -> Option<Self> {
        let field = |name| slice.fields().find(|&(key, _)| key == name).map(|(_, value)| value);
        let count = |name| field(name)?.as_f64().map(|number| number as u64);
        let members = Some(slice.members().count() as u64).filter(|&count| count > 0);
        let size = count("batch_size").or(members)?;

        let of_phase = |phase| {
            let members = slice.members().filter(|member| member.phase == phase);
            (members.clone().count() as u64, Some(members.map(|member| u64::from(member.tokens)).sum()))
        };
        let phases = Some([Phase::Prefill, Phase::Decode].map(of_phase)).filter(|[a, b]| a.0 + b.0 > 0).or_else(|| {
            let kind = match field("batch_type") {
                Some(tickline_format::fields::Value::Text(kind)) => kind,
                _ => slice.name(),
            };
            let is = ["prefill", "decode"].map(|phase| kind.eq_ignore_ascii_case(phase));
            let part = |is| if is { (size, count("scheduled_tokens")) } else { (0, Some(0)) };
            is.contains(&true).then(|| is.map(part))
        });
        Some(Self { size: Some(size), phases, res_list: res_list(slice), dp_rank: count("dp_rank") })
    }

    pub(super) fn kind(&self) -> &'static str {
        match self.phases {
            Some([(1.., _), (1.., _)]) => "Prefill,Decode",
            Some([(1.., _), _]) => "Prefill",
            Some([_, (1.., _)]) => "Decode",
            _ => "",
        }
    }
}

fn res_list(slice: &Slice<'_>) -> String {
    let mut list = String::from("[");
    for (index, member) in slice.members().enumerate() {
        list += if index == 0 { "" } else { ", " };
        if list.len() > MAX_LIST_BYTES {
            list += "...";
            break;
        }
        list += "{'rid': '";
        let id = slice.id_of(member.key);
        match id.bytes().any(|byte| matches!(byte, b'\\' | b'\'')) {
            true => list += &id.replace('\\', "\\\\").replace('\'', "\\'"),
            false => list += &id,
        }
        let _ = match member.phase {
            Phase::NotGiven => write!(list, "'}}"),
            Phase::Prefill => write!(list, "', 'type': 0, 'num_scheduled_tokens': {}}}", member.tokens),
            Phase::Decode => write!(list, "', 'type': 1, 'num_scheduled_tokens': {}}}", member.tokens),
        };
    }
    list + "]"
}
