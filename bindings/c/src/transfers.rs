//! Messages between processes, by their tokens.

use tickline::__private::bindings::into_id;
use tickline::{Stage, Transfer};

use crate::{guarded, tickline_id};

/// The stages of a transfer.
pub const TICKLINE_COMPUTE: u32 = 0;
/// At the sender.
pub const TICKLINE_DEVICE_TO_HOST: u32 = 1;
/// At the sender.
pub const TICKLINE_SERIALIZE: u32 = 2;
/// At the receiver.
pub const TICKLINE_DESERIALIZE: u32 = 3;
/// At the receiver.
pub const TICKLINE_HOST_TO_DEVICE: u32 = 4;

/// Gives the token of a new message. The sender carries it in the message, and the receiver passes it to these functions too.
#[unsafe(no_mangle)]
pub extern "C" fn tickline_transfer_new() -> u64 {
    guarded(|| Transfer::new().token())
}

/// Begins a span around a stage.
#[unsafe(no_mangle)]
pub extern "C" fn tickline_transfer_stage(token: u64, stage: u32) -> tickline_id {
    let stages = [Stage::Compute, Stage::DeviceToHost, Stage::Serialize, Stage::Deserialize, Stage::HostToDevice];
    guarded(|| stages.get(stage as usize).map_or(0, |&stage| into_id(Transfer::from_token(token).stage(stage))))
}

/// Begins a span just before the message is written, with the size of the data and of what is written.
#[unsafe(no_mangle)]
pub extern "C" fn tickline_transfer_send(token: u64, raw_bytes: u64, wire_bytes: u64) -> tickline_id {
    guarded(|| into_id(Transfer::from_token(token).send(raw_bytes, wire_bytes)))
}

/// Begins a span as soon as the message has been read.
#[unsafe(no_mangle)]
pub extern "C" fn tickline_transfer_receive(token: u64) -> tickline_id {
    guarded(|| into_id(Transfer::from_token(token).receive()))
}

/// The receiver is about to write an acknowledgement.
#[unsafe(no_mangle)]
pub extern "C" fn tickline_transfer_reply(token: u64) {
    guarded(|| Transfer::from_token(token).reply());
}

/// The sender has read the acknowledgement.
#[unsafe(no_mangle)]
pub extern "C" fn tickline_transfer_acknowledged(token: u64) {
    guarded(|| Transfer::from_token(token).acknowledged());
}
