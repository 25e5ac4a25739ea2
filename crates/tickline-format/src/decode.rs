//! A chunk to its records.

use crate::buffer::Buffer;
use crate::layout::{
    KIND_MEMBERS, KIND_REPEATED, KIND_REQUEST, KIND_SLOT, KIND_TOKENS, MAX_CHUNK_BYTES, OP_FIRST_BEGIN, OP_RECORD,
    OP_REWIND, Predictor, TOKEN_TICKS,
};
use crate::varint::unzigzag;
use crate::wire::{STACK_KINDS, Variants, Wire};
use crate::{ChunkHead, Error, Member, Record, RequestEvent, RequestKey};

/// What lasts from one chunk of a segment to the next.
#[derive(Default)]
pub(crate) struct Decoder {
    pub(crate) follows_damage: bool,
    /// By slot. `None` where damage has taken its description.
    keys: Vec<Option<RequestKey>>,
    predictor: Predictor,
    /// A list of members, with their keys.
    members: Buffer,
}

impl Decoder {
    pub(crate) fn bytes(&self) -> usize {
        self.keys.capacity() * size_of::<Option<RequestKey>>() + self.predictor.bytes() + self.members.bytes.capacity()
    }

    /// `offset` is where the chunk lies in its file.
    pub(crate) fn chunk<'a>(&'a mut self, mut rest: &'a [u8], version: u32, offset: u64) -> Result<Chunk<'a>, Error> {
        let mut head = || {
            let (reading, restated) = (Wire::take(&mut rest)?, Wire::take(&mut rest)?);
            let events_before = if version > 1 { Wire::take(&mut rest)? } else { 0 };
            Some(ChunkHead { reading, restated, events_before })
        };
        let head = head().ok_or(Error::Damaged(offset))?;
        self.predictor.begin_chunk();
        Ok(Chunk {
            head,
            rest,
            offset,
            has_lengths: version > 1,
            gives_batches: true,
            gives_only_stacks: false,
            // Describing a slot takes over eight bytes.
            max_slot: ((offset + rest.len() as u64) / 8).min(u64::from(u32::MAX - 1)) as u32,
            follows_damage: std::mem::take(&mut self.follows_damage),
            decoder: self,
        })
    }
}

/// A chunk whose checksum is right.
pub struct Chunk<'a> {
    /// What holds for all its records.
    pub head: ChunkHead,
    rest: &'a [u8],
    offset: u64,
    has_lengths: bool,
    gives_batches: bool,
    gives_only_stacks: bool,
    max_slot: u32,
    follows_damage: bool,
    decoder: &'a mut Decoder,
}

impl Chunk<'_> {
    /// For a reader that has no use for members and tokens. They may be left out, which is much quicker.
    pub fn without_batches(self) -> Self {
        Self { gives_batches: false, ..self }
    }

    /// For a reader that wants only the samples of stacks, with their frames and texts. All else may be left out.
    pub fn only_stacks(self) -> Self {
        Self { gives_only_stacks: true, ..self.without_batches() }
    }

    /// Hands each record and its ticks to `visit`, which returns `None` for one that makes no sense where it stands. Kinds
    /// of record that a later release has added are passed over.
    #[inline]
    pub fn for_each(mut self, mut visit: impl FnMut(u64, Record<'_>) -> Option<()>) -> Result<(), Error> {
        let (mut rest, mut ticks) = (self.rest, self.head.reading.ticks);
        while !rest.is_empty() {
            self.next(&mut rest, &mut ticks, &mut visit).ok_or(Error::Damaged(self.offset))?;
        }
        Ok(())
    }

    /// Always inlined, so that `visit` is compiled for a begin and for an end apart.
    #[inline(always)]
    fn next(
        &mut self,
        rest: &mut &[u8],
        ticks: &mut u64,
        visit: &mut impl FnMut(u64, Record<'_>) -> Option<()>,
    ) -> Option<()> {
        let lead = u64::take(rest)?;
        let op = if lead & 1 == 0 { None } else { Some(u64::take(rest)?) };
        if op == Some(OP_REWIND) {
            *ticks = ticks.checked_sub(lead >> 1)?;
            return Some(());
        }
        *ticks = ticks.checked_add(lead >> 1)?;
        match op {
            None => visit(*ticks, Record::End { depth: 0 }),
            Some(OP_RECORD) => {
                (*rest, *ticks) = self.other(rest, *ticks, visit)?;
                Some(())
            }
            Some(op) => {
                let site = ((op - OP_FIRST_BEGIN) >> 1).try_into().ok()?;
                let fields = if op & 1 == 0 { &[] } else { <&[u8]>::take(rest)? };
                visit(*ticks, Record::Begin { site, fields })
            }
        }
    }

    /// Returns what follows the record, and the time after it.
    #[inline(never)]
    fn other<'r>(
        &mut self,
        mut rest: &'r [u8],
        mut ticks: u64,
        visit: &mut impl FnMut(u64, Record<'_>) -> Option<()>,
    ) -> Option<(&'r [u8], u64)> {
        if !self.has_lengths {
            visit(ticks, Record::take(&mut rest)?)?;
            return Some((rest, ticks));
        }
        match <&[u8]>::take(&mut rest)? {
            [KIND_TOKENS, tokens @ ..] if !self.gives_batches => ticks = ticks.checked_add(ticks_of_tokens(tokens)?)?,
            [KIND_MEMBERS, ..] if !self.gives_batches => {}
            [KIND_TOKENS, tokens @ ..] => ticks = self.tokens(tokens, ticks, visit)?,
            [KIND_MEMBERS, members @ ..] => self.members(members, ticks, visit)?,
            [KIND_REPEATED, repeated @ ..] if self.follows_damage => {
                let mut repeated = repeated;
                while !repeated.is_empty() {
                    self.record(Wire::take(&mut repeated)?, ticks, visit)?;
                }
            }
            [kind, ..] if self.gives_only_stacks && !STACK_KINDS.contains(kind) => {}
            record => self.record(record, ticks, visit)?,
        }
        Some((rest, ticks))
    }

    /// Fields that a later release has added at a record's end are passed over too.
    fn record(
        &mut self,
        mut record: &[u8],
        ticks: u64,
        visit: &mut impl FnMut(u64, Record<'_>) -> Option<()>,
    ) -> Option<()> {
        let (&kind, mut fields) = record.split_first()?;
        match kind {
            KIND_SLOT => {
                let slot = u32::take(&mut fields).filter(|&slot| slot <= self.max_slot)? as usize;
                let keys = &mut self.decoder.keys;
                keys.resize(keys.len().max(slot + 1), None);
                keys[slot] = Some(Wire::take(&mut fields)?);
            }
            KIND_REQUEST => {
                let (slot, event) = (u32::take(&mut fields)?, Wire::take(&mut fields)?);
                if let Some(key) = self.key(slot) {
                    visit(ticks, Record::Request(key, event))?;
                }
            }
            _ if Record::has(kind) => visit(ticks, Record::take(&mut record)?)?,
            _ => {}
        }
        Some(())
    }

    /// Returns the time of the last.
    #[inline(never)]
    fn tokens(
        &mut self,
        mut rest: &[u8],
        mut ticks: u64,
        visit: &mut impl FnMut(u64, Record<'_>) -> Option<()>,
    ) -> Option<u64> {
        let mut count = 1;
        while !rest.is_empty() {
            let token = Token::take(&mut rest)?;
            ticks = ticks.checked_add(token.ticks)?;
            count = token.count.unwrap_or(count);
            let predictor = &self.decoder.predictor;
            let slot = token.change.map_or(Some(predictor.predict()), |change| unzigzag(predictor.last, change))?;
            if let Some(key) = self.learn(slot)? {
                visit(ticks, Record::Request(key, RequestEvent::Tokens(count)))?;
            }
        }
        Some(ticks)
    }

    fn members(
        &mut self,
        mut rest: &[u8],
        ticks: u64,
        visit: &mut impl FnMut(u64, Record<'_>) -> Option<()>,
    ) -> Option<()> {
        let span = Wire::take(&mut rest)?;
        let mut detail = 0;
        self.decoder.members.clear();
        while !rest.is_empty() {
            match u64::take(&mut rest)? {
                0 => detail = u64::take(&mut rest)?,
                item if item & 1 == 1 => self.add_member(unzigzag(self.decoder.predictor.last, item >> 1)?, detail)?,
                item => {
                    for _ in 0..item >> 1 {
                        self.add_member(self.decoder.predictor.predict(), detail)?;
                    }
                }
            }
        }
        visit(ticks, Record::Members(span, self.decoder.members.as_slice()))
    }

    /// A member whose key is lost still counts for the size of its batch.
    #[inline(always)]
    fn add_member(&mut self, slot: u32, detail: u64) -> Option<()> {
        let key = self.learn(slot)?.unwrap_or(RequestKey(0));
        let members = &mut self.decoder.members;
        key.put(members);
        detail.put(members);
        (members.length <= MAX_CHUNK_BYTES + Member::ROOM).then_some(())
    }

    /// Returns the slot's key if it is known, and `None` for a slot that cannot be.
    #[inline(always)]
    fn learn(&mut self, slot: u32) -> Option<Option<RequestKey>> {
        if slot > self.max_slot {
            return None;
        }
        self.decoder.predictor.learn(slot);
        Some(self.key(slot))
    }

    #[inline]
    fn key(&self, slot: u32) -> Option<RequestKey> {
        *self.decoder.keys.get(slot as usize)?
    }
}

/// One item of `KIND_TOKENS`.
struct Token {
    /// Since the one before.
    ticks: u64,
    /// Of the slot, unless that is the predicted one.
    change: Option<u64>,
    count: Option<u64>,
}

impl Token {
    #[inline(always)]
    fn take(rest: &mut &[u8]) -> Option<Self> {
        let lead = u64::take(rest)?;
        let mut token = Self { ticks: (lead >> 1).checked_mul(TOKEN_TICKS)?, change: None, count: None };
        if lead & 1 == 1 {
            let change = u64::take(rest)?;
            token.change = Some(change >> 1);
            if change & 1 == 1 {
                token.count = Some(u64::take(rest)?);
            }
        }
        Some(token)
    }
}

fn ticks_of_tokens(mut rest: &[u8]) -> Option<u64> {
    let mut ticks = 0_u64;
    while !rest.is_empty() {
        ticks = ticks.checked_add(Token::take(&mut rest)?.ticks)?;
    }
    Some(ticks)
}
