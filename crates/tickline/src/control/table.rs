//! Each setting's variable, key, default, help and parser. Values from every source arrive here as text.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use super::Level;
use super::settings::{Gate, Settings, SlowRules, Source, Stacks};

/// On failure, what is accepted.
type Parsed<T> = Result<T, &'static str>;

pub(super) struct Setting {
    /// One that ends in `MEMBER` stands for a family.
    pub(super) variable: &'static str,
    pub(super) key: &'static str,
    /// Parsed like any other value. `None` where the help says what holds.
    pub(super) default: Option<&'static str>,
    help: &'static str,
    pub(super) apply: fn(&mut Settings, &str, Source) -> Parsed<()>,
}

const MEMBER: &str = "<NAME>";

/// For the settings whose value goes to one field.
macro_rules! into {
    ($field:ident, $parse:expr) => {
        |settings, text, _| {
            let parsed: Parsed<_> = $parse(text);
            settings.$field = parsed?;
            Ok(())
        }
    };
}

pub(super) static SETTINGS: &[Setting] = &[
    Setting {
        variable: "TICKLINE",
        key: "enable",
        default: Some("off"),
        help: "Records. `standby` is off, with the drain thread running and listening.",
        apply: |settings, text, _| {
            let standby = text.eq_ignore_ascii_case("standby");
            let on = !standby && switch(text).map_err(|_| "1, true, yes, on, 0, false, no, off or standby")?;
            (settings.recording, settings.everything) = (on, on);
            settings.standby |= standby;
            Ok(())
        },
    },
    Setting {
        variable: "TICKLINE_DIR",
        key: "prof_dir",
        default: None,
        help: "Where captures go: `tickline-out`, or `~/.ms_server_profiler` under a file that names none.",
        apply: into!(dir, |text| Ok(PathBuf::from(text))),
    },
    Setting {
        variable: "TICKLINE_DOMAIN_<NAME>",
        key: "domain",
        default: None,
        help: "The variable turns one domain on or off. The key lists those that are on; empty means all.",
        apply: |settings, text, source| {
            let (listed, gates) = gate_list(text)?;
            if source != Source::Environment {
                settings.listed_domains = listed;
            }
            add_gates(settings, |settings| &mut settings.domain_gates, gates, source);
            Ok(())
        },
    },
    Setting {
        variable: "TICKLINE_SPAN_<NAME>",
        key: "spans",
        default: None,
        help: "Turns one span, event or counter on or off, whatever its domain and level. The key maps names to switches.",
        apply: |settings, text, source| {
            let (listed, mut gates) = gate_list(text)?;
            gates.extend(listed.into_iter().map(|name| Gate { name, on: true }));
            add_gates(settings, |settings| &mut settings.span_gates, gates, source);
            Ok(())
        },
    },
    Setting {
        variable: "TICKLINE_LEVEL",
        key: "profiler_level",
        default: Some("L1"),
        help: "The highest level that is recorded: `L0` to `L3`, or `core`, `normal`, `detail`, `verbose`.",
        apply: into!(level, level),
    },
    Setting {
        variable: "",
        key: "record_op_detail",
        default: Some("off"),
        help: "Raises the level to at least `L2`.",
        apply: into!(op_detail, switch),
    },
    Setting {
        variable: "TICKLINE_EVERY_STEPS",
        key: "every_steps",
        default: Some("1"),
        help: "Keeps the inside of the steps whose number is a multiple of this.",
        apply: into!(every_steps, |text| count(text).ok().flatten().ok_or("a whole number from 1")),
    },
    Setting {
        variable: "TICKLINE_VERBOSE",
        key: "verbose",
        default: Some("off"),
        help: "Keeps every step and every level.",
        apply: into!(verbose, switch),
    },
    Setting {
        variable: "TICKLINE_TIMELIMIT",
        key: "timelimit",
        default: Some("0"),
        help: "Ends the capture after so many seconds, or a time such as `5m`. 0 is no limit.",
        apply: into!(timelimit, time_limit),
    },
    Setting {
        variable: "TICKLINE_STEPS",
        key: "profiler_step_num",
        default: Some("0"),
        help: "Ends the capture after so many steps. 0 is no limit.",
        apply: into!(steps, count),
    },
    Setting {
        variable: "TICKLINE_SLOW",
        key: "slow",
        default: None,
        help: "Saves an incident for a slow span, step or request: `auto`, or limits such as `decode>20ms`, `ttft>2s` and `itl>200ms`, several with commas. It turns recording on unless `enable` is given.",
        apply: into!(slow, slow_rules),
    },
    Setting {
        variable: "TICKLINE_STACKS",
        key: "stacks",
        default: Some("on"),
        help: "Samples the stacks of Python code and of blocked threads. `all` adds running native code, through a signal, and `force` does so under a filter of system calls too.",
        apply: into!(stacks, stacks),
    },
    Setting {
        variable: "TICKLINE_STACKS_HZ",
        key: "stacks_hz",
        default: Some("100"),
        help: "Samples stacks so often a second, from 1 to 1000.",
        apply: into!(stacks_period, stacks_period),
    },
    Setting {
        variable: "TICKLINE_HOST_USAGE_HZ",
        key: "host_system_usage_freq",
        default: Some("0"),
        help: "Samples the CPU and memory use of the process, its cgroup and the host so often a second, up to 50.",
        apply: into!(usage_period, period),
    },
    Setting {
        variable: "TICKLINE_DEVICE_USAGE_HZ",
        key: "npu_memory_usage_freq",
        default: Some("0"),
        help: "Samples the memory and utilisation of NVIDIA GPUs so often a second, up to 50.",
        apply: into!(device_usage_period, period),
    },
    Setting {
        variable: "TICKLINE_NVTX",
        key: "nvtx",
        default: Some("off"),
        help: "Also hands each recorded span and step to the NVTX tool that runs the process, such as Nsight Systems.",
        apply: into!(nvtx, switch),
    },
    Setting {
        variable: "TICKLINE_MAX_MEMORY",
        key: "max_memory",
        default: Some("64MiB"),
        help: "The process's memory budget. It is fixed when recording first starts.",
        apply: into!(max_memory, |text| size(text, 1 << 36).ok_or("a size from 1MiB to 64GiB, such as 64MiB")),
    },
    Setting {
        variable: "TICKLINE_MAX_DISK",
        key: "max_disk",
        default: Some("2GiB"),
        help: "The disk budget of the whole directory. A capture that outgrows its share loses its oldest part.",
        apply: into!(max_disk, |text| size(text, u64::MAX).ok_or("a size from 1MiB, such as 2GiB")),
    },
    Setting {
        variable: "TICKLINE_RECLAIM",
        key: "reclaim",
        default: Some("off"),
        help: "Lets a full directory lose its oldest whole captures and incidents.",
        apply: into!(reclaim, switch),
    },
    Setting {
        variable: "TICKLINE_GROUP_ACCESS",
        key: "group_access",
        default: Some("off"),
        help: "Lets the output directory's group read what is written there, as a sidecar under another user must.",
        apply: into!(group_access, switch),
    },
    Setting {
        variable: "TICKLINE_JSON",
        key: "json",
        default: Some("on"),
        help: "Writes `chrome_tracing.json` when a capture ends.",
        apply: into!(json, switch),
    },
    Setting {
        variable: "TICKLINE_LABEL",
        key: "label",
        default: None,
        help: "The process's name in the trace; the program's name if unset. `RANK` is appended where it is set.",
        apply: into!(label, |text: &str| (!text.is_empty()).then(|| text.to_owned()).ok_or("a name")),
    },
    Setting {
        variable: "TICKLINE_CPU_COUNTER",
        key: "cpu_counter",
        default: Some("on"),
        help: "Reads the CPU's counter if the kernel trusts it; off, the monotonic clock. Fixed when recording first starts.",
        apply: into!(cpu_counter, switch),
    },
];

impl Setting {
    pub(super) fn is_family(&self) -> bool {
        self.variable.ends_with(MEMBER)
    }
}

pub(super) fn by_key(key: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.key == key)
}

/// With the member's name, for a family.
pub(super) fn by_variable(name: &str) -> Option<(&'static Setting, Option<&str>)> {
    SETTINGS.iter().find_map(|setting| match setting.variable.strip_suffix(MEMBER) {
        Some(family) => Some((setting, Some(name.strip_prefix(family).filter(|member| !member.is_empty())?))),
        None => (setting.variable == name).then_some((setting, None)),
    })
}

/// Keys of msServiceProfiler that steer parts of it which Tickline does not have.
pub(super) fn is_unsupported(key: &str) -> bool {
    ["acl", "torch_prof_"].iter().any(|prefix| key.starts_with(prefix))
        || ["api_filter", "kernel_filter", "metric_enable"].contains(&key)
}

pub(super) fn asks_for_nothing(text: &str) -> bool {
    matches!(text, "" | "-1") || switch(text) == Ok(false)
}

/// The table of `docs/settings.md`.
pub fn settings_table() -> String {
    let code = |text: &str| if text.is_empty() { String::new() } else { format!("`{text}`") };
    let mut table = "| Variable | Key in the file | Default | Meaning |\n|---|---|---|---|\n".to_owned();
    for Setting { variable, key, default, help, .. } in SETTINGS {
        let _ = writeln!(table, "| {} | {} | {} | {help} |", code(variable), code(key), code(default.unwrap_or("")));
    }
    table
}

pub(super) fn switch(text: &str) -> Parsed<bool> {
    match (text.to_ascii_lowercase().as_str(), text.parse()) {
        ("true" | "yes" | "on", _) | (_, Ok(1.0)) => Ok(true),
        ("false" | "no" | "off", _) | (_, Ok(0.0)) => Ok(false),
        _ => Err("1, true, yes, on, 0, false, no or off"),
    }
}

/// Also takes the names and numbers of msServiceProfiler.
pub(crate) fn level(text: &str) -> Parsed<Level> {
    match (text.to_ascii_lowercase().as_str(), text.parse::<f64>()) {
        ("l0" | "core" | "error" | "level_core_trace" | "level_outlier_enent", _) => Ok(Level::Core),
        ("l1" | "normal" | "info" | "level_normal_trace", _) => Ok(Level::Normal),
        ("l2" | "detail" | "detailed" | "level_detailed_trace", _) => Ok(Level::Detail),
        ("l3" | "verbose", _) => Ok(Level::Verbose),
        (_, Ok(0.0 | 10.0..20.0)) => Ok(Level::Core),
        (_, Ok(1.0 | 20.0..30.0)) => Ok(Level::Normal),
        (_, Ok(2.0 | 30.0..40.0)) => Ok(Level::Detail),
        (_, Ok(3.0 | 40.0..)) => Ok(Level::Verbose),
        _ => Err("L0, L1, L2, L3, core, normal, info, detail or verbose"),
    }
}

/// Zero and below mean no limit.
fn count(text: &str) -> Parsed<Option<u64>> {
    let number = text.parse::<f64>().ok().filter(|number| number.fract() == 0.0).ok_or("a whole number")?;
    Ok((number >= 1.0).then_some(number as u64))
}

/// Seconds, or a time with units such as `1.5ms` or `2m 30s`.
pub fn duration(text: &str) -> Option<Duration> {
    text.parse()
        .map_or_else(|_| humantime::parse_duration(text).ok(), |seconds| Duration::try_from_secs_f64(seconds).ok())
}

fn time_limit(text: &str) -> Parsed<Option<Duration>> {
    let limit = if matches!(text.parse(), Ok(..0.0)) { Some(Duration::ZERO) } else { duration(text) };
    Ok(Some(limit.ok_or("seconds, or a time such as 90s or 5m")?).filter(|limit| !limit.is_zero()))
}

fn slow_rules(text: &str) -> Parsed<SlowRules> {
    let mut rules = SlowRules::default();
    for item in items(text).filter(|item| switch(item) != Ok(false)) {
        // A bare number could be seconds or milliseconds.
        let limit =
            |(name, time): (&str, &str)| Some((name.trim().to_owned(), humantime::parse_duration(time.trim()).ok()?));
        match item.rsplit_once(['>', '=']).map(|(name, time)| (name.trim_end_matches('>'), time)).and_then(limit) {
            Some(rule) => rules.named.push(rule),
            None if item.eq_ignore_ascii_case("auto") => rules.auto = true,
            None => return Err("auto, or names with times such as decode>20ms; quote it in a shell"),
        }
    }
    Ok(rules)
}

fn stacks(text: &str) -> Parsed<Stacks> {
    match (text.to_ascii_lowercase().as_str(), switch(text)) {
        ("all", _) => Ok(Stacks::All),
        ("force", _) => Ok(Stacks::Force),
        (_, Ok(true)) => Ok(Stacks::On),
        (_, Ok(false)) => Ok(Stacks::Off),
        _ => Err("off, on, all or force"),
    }
}

fn stacks_period(hertz: &str) -> Parsed<Duration> {
    match hertz.parse::<f64>() {
        Ok(hertz @ 1.0..=1000.0) => Ok(Duration::from_secs_f64(1.0 / hertz)),
        _ => Err("a number from 1 to 1000"),
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([';', ',', '；', '，']).map(str::trim).filter(|item| !item.is_empty())
}

/// Zero and below mean never.
fn period(hertz: &str) -> Parsed<Option<Duration>> {
    match hertz.parse::<f64>() {
        Ok(hertz @ 0.01..=50.0) => Ok(Some(Duration::from_secs_f64(1.0 / hertz))),
        Ok(..=0.0) => Ok(None),
        _ if switch(hertz) == Ok(false) => Ok(None),
        _ => Err("a number up to 50, or 0 for off"),
    }
}

fn size(text: &str, most: u64) -> Option<u64> {
    parse_size::parse_size(text).ok().filter(|bytes| (1_000_000..=most).contains(bytes))
}

/// Splits `a; b, c=off` into the bare names and the gates.
fn gate_list(text: &str) -> Parsed<(Vec<String>, Vec<Gate>)> {
    let (mut listed, mut gates) = (Vec::new(), Vec::new());
    for item in items(text) {
        match item.rsplit_once('=') {
            None => listed.push(item.to_owned()),
            Some((name, on)) => {
                let on = switch(on.trim()).map_err(|_| "a list of names, or names with on or off")?;
                gates.push(Gate { name: name.trim().to_owned(), on });
            }
        }
    }
    Ok((listed, gates))
}

/// Variables add up, and one that turns a gate on starts a capture by itself. Any other source replaces the gates.
fn add_gates(settings: &mut Settings, of: fn(&mut Settings) -> &mut Vec<Gate>, gates: Vec<Gate>, source: Source) {
    if source == Source::Environment {
        settings.recording |= gates.iter().any(|gate| gate.on);
    } else {
        of(settings).clear();
    }
    of(settings).extend(gates);
}
