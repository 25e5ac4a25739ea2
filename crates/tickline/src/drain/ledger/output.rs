//! The chunk being built, and what its segment has been told so far.

use tickline_format::{ChunkHead, Context, Encoder, MAX_SITES, Record, SiteKind};

use super::{Open, Thread};
use crate::site::Site;

pub(super) struct Output {
    pub(super) encoder: Encoder,
    /// Untouched pages take no memory.
    pub(super) described_sites: Box<[bool; MAX_SITES]>,
    pub(super) current_thread: Option<u32>,
    pub(super) has_transfers: bool,
}

impl Output {
    pub(super) fn new(head: ChunkHead) -> Self {
        let described_sites = vec![false; MAX_SITES].try_into().expect("the lengths agree");
        Self { encoder: Encoder::new(head), described_sites, current_thread: None, has_transfers: false }
    }

    #[inline(always)]
    pub(super) fn begin(&mut self, ticks: u64, site: u32, fields: &[u8]) {
        self.describe(site);
        self.encoder.push(ticks, &Record::Begin { site, fields });
    }

    #[inline(always)]
    pub(super) fn describe(&mut self, site: u32) {
        #[cold]
        fn write(out: &mut Output, number: u32) {
            if let Some(site) = Site::numbered(number) {
                out.has_transfers |= site.kind == SiteKind::Transfer;
                out.encoder.push_untimed(&Record::Site(number, Box::new(site.describe())));
            }
        }
        let is_described = &mut self.described_sites[site as usize % MAX_SITES];
        if !*is_described {
            *is_described = true;
            write(self, site);
        }
    }

    #[inline(always)]
    pub(super) fn select(&mut self, thread: &mut Thread) {
        if self.current_thread != Some(thread.number) {
            self.switch(thread);
        }
    }

    /// Before something begins on the thread.
    #[inline(always)]
    pub(super) fn select_in_context(&mut self, thread: &mut Thread) {
        self.select(thread);
        if !thread.is_context_written {
            thread.is_context_written = true;
            self.context(thread.context);
        }
    }

    pub(super) fn switch(&mut self, thread: &mut Thread) {
        self.current_thread = Some(thread.number);
        if std::mem::replace(&mut thread.is_described, true) {
            return self.encoder.push_untimed(&Record::Switch(thread.number));
        }
        self.encoder.push_untimed(&Record::Thread { number: thread.number, tid: thread.tid, name: &thread.name });
        thread.is_context_written = false;
    }

    pub(super) fn context(&mut self, context: Context) {
        context.step.inspect(|step| self.describe(step.site));
        self.encoder.push_untimed(&Record::Context(context));
    }

    pub(super) fn create(&mut self, ticks: u64, task: u32, span: &Open) {
        self.describe(span.site);
        self.encoder.push(ticks, &Record::Create { task, site: span.site, fields: &span.fields });
    }
}
