//! Three stages of a model in three processes, which pass micro-batches on over loopback TCP while they compute the next.
//!
//! Run it, and then `tickline report` for the hops and the straggler, which is the middle stage.

mod recording;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tickline::{Request, Stage, StepHandle, Transfer, step};

const STEPS: u64 = 60;
const MICRO_BATCHES: usize = 4;
const WIDTH: usize = 4096;
/// By stage, how long its device takes for a micro-batch.
const COMPUTE: [Duration; 3] = [Duration::from_micros(1000), Duration::from_micros(2000), Duration::from_micros(1000)];

/// The activations of one micro-batch, which is one request.
struct Batch {
    index: usize,
    values: Vec<f32>,
}

fn request(index: usize) -> Request {
    Request::new(format!("cmpl-{index}"))
}

/// A sleep stands for the device, which leaves the CPU free for the transfers.
fn compute(stage: usize, mut batch: Batch, transfer: Transfer) -> Batch {
    let (_span, end) = (transfer.stage(Stage::Compute), Instant::now() + COMPUTE[stage]);
    batch.values.iter_mut().for_each(|value| *value = (*value + 0.1).tanh());
    std::thread::sleep(end.saturating_duration_since(Instant::now()));
    batch
}

/// A message is the token, the micro-batch's index, and its values as bfloat16. The acknowledgement is one byte.
fn send_all(mut next: TcpStream, outbox: Receiver<(Transfer, StepHandle, Batch)>) -> Result<()> {
    for (transfer, step, batch) in outbox {
        let _inside = step.enter();
        let copying = transfer.stage(Stage::DeviceToHost);
        let on_host = batch.values.clone();
        drop(copying);
        let serializing = transfer.stage(Stage::Serialize);
        let halves = on_host.iter().flat_map(|value| ((value.to_bits() >> 16) as u16).to_le_bytes());
        let message: Vec<u8> =
            transfer.token().to_le_bytes().into_iter().chain([batch.index as u8]).chain(halves).collect();
        drop(serializing);
        let sending = transfer.send(size_of_val(&on_host[..]), message.len());
        next.write_all(&message)?;
        sending.requests([request(batch.index)]);
        drop(sending);
        next.read_exact(&mut [0])?;
        transfer.acknowledged();
    }
    Ok(())
}

fn receive_all(mut previous: TcpStream, inbox: &Sender<Batch>) -> Result<()> {
    let mut message = [0; 9 + 2 * WIDTH];
    while previous.read_exact(&mut message).is_ok() {
        let transfer = Transfer::from_token(u64::from_le_bytes(message[..8].try_into()?));
        let _receiving = transfer.receive();
        let deserializing = transfer.stage(Stage::Deserialize);
        let halves = message[9..].as_chunks().0.iter();
        let on_host: Vec<f32> = halves.map(|&half| f32::from_bits(u32::from(u16::from_le_bytes(half)) << 16)).collect();
        drop(deserializing);
        let copying = transfer.stage(Stage::HostToDevice);
        let batch = Batch { index: message[8].into(), values: on_host.clone() };
        drop(copying);
        transfer.reply();
        previous.write_all(&[1])?;
        inbox.send(batch)?;
    }
    Ok(())
}

/// The stages form a ring: the last gives each micro-batch back to the first, for its next token.
fn run_stage(stage: usize) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?);
    let next = TcpStream::connect(std::io::stdin().lines().next().context("no address of the next stage")??)?;
    let previous = listener.accept()?.0;
    [&next, &previous].into_iter().try_for_each(|stream| stream.set_nodelay(true))?;
    recording::start_unless_configured();
    tickline::set_label(&format!("stage {stage}"));

    let ((outbox, to_send), (inbox, received)) = (channel(), channel());
    for index in (0..MICRO_BATCHES).filter(|_| stage == 0) {
        request(index).arrived(1);
        inbox.send(Batch { index, values: vec![0.0; WIDTH] })?;
    }
    let sender = std::thread::Builder::new().name("sender".into()).spawn(|| send_all(next, to_send))?;
    let receiver = std::thread::Builder::new().name("receiver".into()).spawn(move || receive_all(previous, &inbox))?;
    for number in 0..STEPS {
        let step = step!("decode", number);
        step.requests((0..MICRO_BATCHES).map(|index| request(index).in_decode(1)));
        for batch in received.iter().take(MICRO_BATCHES) {
            request(batch.index).tokens(u32::from(stage == 0 && number > 0));
            let transfer = Transfer::new();
            outbox.send((transfer, step.handle(), compute(stage, batch, transfer)))?;
        }
    }
    for batch in received.iter().take(if stage == 0 { MICRO_BATCHES } else { 0 }) {
        request(batch.index).tokens(1);
        request(batch.index).finished();
    }
    drop(outbox);
    [sender, receiver].into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
}

fn main() -> Result<()> {
    if let Ok(stage) = std::env::var("PIPELINE_STAGE") {
        return run_stage(stage.parse()?);
    }
    let start = |stage: usize| {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .env("PIPELINE_STAGE", stage.to_string())
            .env("TICKLINE_JSON", "0")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
    };
    let mut stages = (0..COMPUTE.len()).map(start).collect::<Result<Vec<_>, _>>()?;
    for stage in 0..stages.len() {
        let mut address = String::new();
        BufReader::new(stages[(stage + 1) % COMPUTE.len()].stdout.take().context("it is piped")?)
            .read_line(&mut address)?;
        stages[stage].stdin.take().context("it is piped")?.write_all(address.as_bytes())?;
    }
    for mut stage in stages {
        ensure!(stage.wait()?.success(), "a stage failed");
    }
    // Each process has a capture of its own, and `tickline export` makes one trace of them.
    ensure!(tickline_cli::run(["tickline".into(), "export".into()]) == 0, "the export failed");
    Ok(())
}
