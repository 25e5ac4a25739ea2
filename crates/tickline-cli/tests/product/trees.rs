//! Random trees of spans go through record, drain and export, and come back.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tickline::{event, span, step, then};

use crate::support::{ON, Program};

#[derive(Clone, Debug, Deserialize, Serialize)]
enum Node {
    Bare(Vec<Node>),
    Named {
        name: String,
        number: i32,
        text: String,
        later: Option<bool>,
        inside: Vec<Node>,
    },
    Step(u32, Vec<Node>),
    Phases(Vec<Node>, Vec<Node>),
    Event,
    /// Ends a chunk, with whatever is open.
    Flush,
}

fn nodes() -> impl Strategy<Value = Vec<Node>> {
    let leaf = prop_oneof![10 => Just(Node::Bare(Vec::new())), 3 => Just(Node::Event), 1 => Just(Node::Flush)];
    let node = leaf.prop_recursive(6, 200, 6, |inner| {
        let list = || prop::collection::vec(inner.clone(), 0..6);
        prop_oneof![
            list().prop_map(Node::Bare),
            ("n\\PC{0,8}", any::<i32>(), "(?s).{0,600}", any::<Option<bool>>(), list())
                .prop_map(|(name, number, text, later, inside)| Node::Named { name, number, text, later, inside }),
            (any::<u32>(), list()).prop_map(|(number, inside)| Node::Step(number, inside)),
            (list(), list()).prop_map(|(first, second)| Node::Phases(first, second)),
        ]
    });
    prop::collection::vec(node, 1..30)
}

fn record(nodes: &[Node]) {
    for node in nodes {
        match node {
            Node::Bare(inside) => (span!("bare"), record(inside)).1,
            Node::Named { name, number, text, later, inside } => {
                let span = span!(name, number, text);
                record(inside);
                span.record("later", later);
            }
            Node::Step(number, inside) => (step!("step", u64::from(*number)), record(inside)).1,
            Node::Phases(first, second) => {
                let phase = span!("first");
                record(first);
                let _phase = then!(phase, "second");
                record(second);
            }
            Node::Event => event!("event"),
            Node::Flush => tickline::flush(),
        }
    }
}

/// The depth, name and fields of each slice, in the order that they begin.
fn expect(nodes: &[Node], depth: usize, slices: &mut Vec<(usize, String, Value)>) {
    for node in nodes {
        let mut slice = |name: &str, mut fields: Value, inside: &[Node]| {
            fields.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            slices.push((depth, name.to_owned(), fields));
            expect(inside, depth + 1, slices);
        };
        match node {
            Node::Bare(inside) => slice("bare", json!({}), inside),
            Node::Named { name, number, text, later, inside } => {
                slice(name, json!({"number": number, "text": text, "later": later}), inside)
            }
            Node::Step(number, inside) => slice("step", json!({"step": number, "sampled": true}), inside),
            Node::Phases(first, second) => (slice("first", json!({}), first), slice("second", json!({}), second)).1,
            Node::Event => slice("event", json!({}), &[]),
            Node::Flush => {}
        }
    }
}

#[test]
fn random_trees_come_back_whole() {
    let program = Program::new(|path| {
        let threads: Vec<Vec<Node>> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        std::thread::scope(|scope| {
            for (index, nodes) in threads.iter().enumerate() {
                std::thread::Builder::new().name(index.to_string()).spawn_scoped(scope, || record(nodes)).unwrap();
            }
        });
    });
    let config = Config { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let check = |threads: Vec<Vec<Node>>| {
        std::fs::write(program.path("trees"), serde_json::to_vec(&threads).unwrap()).unwrap();
        program.run_with("trees", &[ON, ("TICKLINE_JSON", "0")]);
        let trace = program.export(&[]);
        let tracks = trace.by_track();
        for (index, nodes) in threads.iter().enumerate() {
            let mut expected = Vec::new();
            expect(nodes, 0, &mut expected);
            let track = tracks
                .values()
                .filter(|slices| slices[0].1.name != "no spans" && trace.track_of(slices[0].1) == index.to_string());
            let found: Vec<_> =
                track.flatten().map(|(depth, slice)| (*depth, slice.name.clone(), slice.fields())).collect();
            prop_assert_eq!(found, expected);
        }
        Ok(())
    };
    TestRunner::new(config).run(&prop::collection::vec(nodes(), 1..4), check).unwrap();
}
