//! `millrace start`: gathers the configuration, sets up logging and signals, and runs a node.
//!
//! A flag wins over a variable, and a variable over the file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Arg, ArgMatches, FromArgMatches};
use millrace_broker::config::{Config, ConfigError, Given, OPTIONS, Origin, variable_name};
use millrace_broker::logging::Log;
use millrace_broker::process::{self, Node, Stopper};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// Far more than every setting with a comment, so a larger file is some other file.
const MAX_CONFIG_BYTES: u64 = 1 << 20;
/// It means something to this program, but is no setting.
const CONFIG_VARIABLE: &str = "MILLRACE_CONFIG";

#[derive(clap::Args)]
pub struct Args {
    /// A TOML file of options and settings
    #[arg(
        long,
        value_name = "FILE",
        env = CONFIG_VARIABLE,
        hide_env_values = true
    )]
    config: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
    /// A broker setting under Kafka's name, such as num.partitions=3. It may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    set: Vec<(String, String)>,
}

/// The flags that the broker's table declares, as far as they were given.
struct Options(Vec<(&'static str, String)>);

impl clap::Args for Options {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(OPTIONS.iter().map(|option| {
            let default = option.default.map(|value| format!(" [default: {value}]"));
            let (text, variable) = (
                option.text.trim_end_matches('.'),
                variable_name(option.name),
            );
            let flag = match option.value_name {
                "[BOOL]" => Arg::new(option.name)
                    .num_args(0..=1)
                    .default_missing_value("true"),
                _ => Arg::new(option.name),
            };
            flag.long(option.name)
                .value_name(option.value_name.trim_matches(['[', ']']))
                .overrides_with(option.name)
                .allow_negative_numbers(true)
                .help(format!(
                    "{text} [env: {variable}]{}",
                    default.unwrap_or_default()
                ))
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Options {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name| Some((name, matches.get_one::<String>(name)?.clone()));
        Ok(Self(
            OPTIONS
                .iter()
                .filter_map(|option| given(option.name))
                .collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

pub fn run(args: Args) -> Result<()> {
    let signals = Signals::new([SIGTERM, SIGINT]).context("cannot handle signals")?;
    let (given, strays) = gather(&args)?;
    let config = Config::new(&given, process::machine())?;
    let log = Log::start(&config).context("cannot start the log")?;
    for stray in strays {
        tracing::warn!("ignoring an {stray}");
    }
    let outcome = serve(config, signals, log.clone());
    // The error goes the log's way, so that it comes last, in its format, and cannot hang the exit.
    if let Err(error) = &outcome {
        log.last_words(&format!("{error:#}"));
    }
    log.flush();
    std::process::exit(outcome.is_err().into())
}

fn serve(config: Config, signals: Signals, log: Log) -> Result<()> {
    let (node, stopper) = Node::start(config)?;
    std::thread::Builder::new()
        .name("signals".to_owned())
        .spawn(move || stop_on_signal(signals, stopper, &log))
        .context("cannot start a thread")?;
    Ok(node.wait()?)
}

/// Also returns the unknown variables. They are no error, because Kubernetes sets its own, such as
/// MILLRACE_SERVICE_HOST, for a service of that name.
fn gather(args: &Args) -> Result<(Given, Vec<ConfigError>)> {
    let (mut given, mut strays) = (Given::default(), Vec::new());
    if let Some(path) = &args.config {
        let content = read_file(path)
            .with_context(|| format!("cannot read the configuration file {path:?}"))?;
        given.set_file(path, &content)?;
    }
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("MILLRACE_") && name != CONFIG_VARIABLE {
            let value = value
                .to_str()
                .with_context(|| format!("the variable {name:?} is not UTF-8"))?;
            let stray = given.set_variable(&name, value).err();
            // Those are for the other commands.
            strays.extend(stray.filter(|_| !name.starts_with("MILLRACE_CLIENT_")));
        }
    }
    let settings = args.set.iter().map(|(key, value)| (key.as_str(), value));
    let options = args.options.0.iter().map(|(key, value)| (*key, value));
    for (key, value) in settings.chain(options) {
        given.set(key, value, Origin::CommandLine)?;
    }
    Ok((given, strays))
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    File::open(path)?
        .take(MAX_CONFIG_BYTES + 1)
        .read_to_end(&mut content)?;
    ensure!(
        content.len() as u64 <= MAX_CONFIG_BYTES,
        "it is over {MAX_CONFIG_BYTES} bytes long"
    );
    Ok(content)
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("it must be KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// A second signal does not wait. That loses nothing, but the next start has to recover.
fn stop_on_signal(mut signals: Signals, stopper: Stopper, log: &Log) {
    let mut signals = signals.forever();
    signals.next();
    stopper.stop();
    if let Some(signal) = signals.next() {
        tracing::warn!("stopping at once, on a second signal");
        log.flush();
        signal_hook::low_level::exit(128 + signal);
    }
}
