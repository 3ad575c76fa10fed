//! What the command line must do on every store that another process can reach.

use std::process::Command;

use crate::support::*;

/// `shell` makes a script's command, in a directory of its own and with the store as the default.
pub fn check(shell: &(impl Fn(&str) -> Command + Sync)) {
    let run = |script: &str| Output::of(shell(script), "");
    let told_to_stop_and_exited_with_zero = || {
        let stopped = run(
            r#"singleton once stopped -- sh -c 'trap "exit 0" TERM; kill $PPID; while :; do sleep 0.1; done'"#,
        );
        stopped.fails_with("interrupted");
        let later = run("singleton once stopped -- echo ran");
        assert_eq!((stopped.code, later.code, later.stdout.as_str()), (Some(76), Some(76), ""));
    };
    let output_through_a_helper_is_kept = || {
        for verb in ["lock tee", "once tee", "once tee"] {
            let script = "exec > >(sleep 0.1; exec cat); echo kept";
            assert_eq!(run(&format!("singleton {verb} -- bash -c '{script}'")).success(), "kept\n", "{verb}");
        }
    };
    let an_empty_store_is_refused = || {
        for script in
            ["singleton lock x --store '' -- echo ran", "SINGLETON_STORE= singleton once x -- echo ran"]
        {
            let refused = run(script);
            refused.fails_with("is empty");
            assert_eq!(refused.stdout, "");
        }
    };
    super::run_each([
        &told_to_stop_and_exited_with_zero as &dyn Fn(),
        &output_through_a_helper_is_kept,
        &an_empty_store_is_refused,
    ]);
}
