//! `singleton install`: an init container's way to hand this binary to the other containers of its pod.
//!
//! In a guarded pod it also finds out how the app is started, and leaves that beside the binary.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, anyhow};

use super::output::warn;
use crate::api::launch::{self, Image, Launch};
use crate::image::credentials::Keyring;
use crate::image::{self, Failure, Lookup, Registries};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// A pod that names its command has to start without the registry too, so it waits little.
const STOP_SIGNAL_TIMEOUT: Duration = Duration::from_secs(3);
/// A new pod's network may need a moment, and the kubelet's own retry comes only after ten seconds.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The directory to put `singleton` in
    directory: PathBuf,
    /// Read this image's entrypoint and stop signal
    #[arg(long, hide = true)]
    entrypoint_of: Option<String>,
    /// The container has `args`, which replace the image's CMD
    #[arg(long, hide = true)]
    has_args: bool,
    /// Read this image's stop signal, if its registry answers
    #[arg(long, hide = true)]
    stop_signal_of: Option<String>,
    /// The mounted Secret that has the workload's command and hooks
    #[arg(long, hide = true)]
    launch_secret: Option<String>,
    #[command(flatten)]
    registries: Registries,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let directory = &args.directory;
    let cannot_write = || format!("cannot copy this program into {}", directory.display());
    // An init container runs again after its node's restart. The registry may be away then.
    if !matches!(Launch::read(directory), Ok(Some(_)))
        && let Some(launch) = find_launch(&args).await?
    {
        let json = serde_json::to_vec(&Launch { format: launch::FORMAT, ..launch })?;
        replace(directory, launch::FILE, &json[..], 0o644).with_context(cannot_write)?;
    }
    let program = env::current_exe().and_then(File::open);
    // The app may run as any user.
    program.and_then(|program| replace(directory, "singleton", program, 0o755)).with_context(cannot_write)?;
    Ok(ExitCode::SUCCESS)
}

async fn find_launch(args: &Args) -> anyhow::Result<Option<Launch>> {
    let mut launch = Launch::default();
    if let Some(secret) = &args.launch_secret {
        launch = Launch::read(launch::INPUTS)?.with_context(|| {
            format!(
                "the Secret {secret}, which has the workload's command and hooks, is missing. Delete the pod"
            )
        })?;
    }
    let keyring = Keyring::of_pull_secrets(&Path::new(launch::INPUTS).join(launch::PULL_SECRETS));
    let architecture = image::own_architecture();
    let lookup = |timeout| Lookup { registries: &args.registries, keyring: &keyring, architecture, timeout };
    if let Some(name) = &args.entrypoint_of {
        let image = entrypoint(&lookup(LOOKUP_TIMEOUT), name).await?;
        image.check(args.has_args).with_context(|| format!("image {name} cannot be guarded as it is"))?;
        launch.image = Some(image);
    } else if let Some(name) = &args.stop_signal_of {
        let image = lookup(STOP_SIGNAL_TIMEOUT).read(name).await;
        let say = |failure: &Failure| warn(format!("image {name} is taken to stop on SIGTERM: {failure}"));
        launch.image = image.inspect_err(say).ok();
    }
    Ok(Some(launch).filter(|launch| *launch != Launch::default()))
}

async fn entrypoint(lookup: &Lookup<'_>, name: &str) -> anyhow::Result<Image> {
    let mut result = lookup.read(name).await;
    if let Err(Failure::Unreachable(_)) = result {
        tokio::time::sleep(RETRY_PAUSE).await;
        result = lookup.read(name).await;
    }
    result.map_err(|failure| {
        anyhow!(
            "cannot read the entrypoint of image {name}: {failure}. {}, or put the entrypoint in spec.command \
             and delete the pod",
            failure.remedy()
        )
    })
}

/// An init container can run again, so the file is replaced whole.
fn replace(directory: &Path, name: &str, mut content: impl Read, mode: u32) -> io::Result<()> {
    let partial = directory.join(format!(".{name}.partial"));
    let mut copy = File::create(&partial)?;
    io::copy(&mut content, &mut copy)?;
    copy.set_permissions(Permissions::from_mode(mode))?;
    fs::rename(partial, directory.join(name))
}
