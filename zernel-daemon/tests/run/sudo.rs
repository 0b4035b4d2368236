//! Under sudo, root is for the probes only.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use crate::lab::{Lab, Outcome, ZERNEL};

const NOBODY: u32 = 65534;

/// Runs `sudo zernel run ARGUMENTS` as `nobody`, whom a private copy of the rules allows that.
fn sudo_zernel(lab: &Lab, arguments: &[&str]) -> Outcome {
    let rules = "Defaults env_reset, secure_path=\"/usr/bin:/bin\", !fqdn, !pam_acct_mgmt\n\
                 ALL ALL = NOPASSWD: ALL\n";
    fs::write(lab.path("sudoers"), rules).unwrap();
    fs::set_permissions(lab.path("sudoers"), Permissions::from_mode(0o440)).unwrap();
    fs::copy(ZERNEL, lab.path("zernel")).unwrap();
    let script = format!(
        r#"mount --bind sudoers /etc/sudoers &&
           exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups sudo -n ./zernel run "$@""#
    );
    let mut command = lab.command(&["unshare", "--mount", "sh", "-c", &script, "sh"]);
    let path = format!("{}:{}", lab.path("venv").display(), std::env::var("PATH").unwrap());
    lab.run(command.args(arguments).env("PATH", path).env("CUDA_VISIBLE_DEVICES", "2,3"))
}

#[test]
fn the_job_runs_as_the_caller_in_the_callers_environment() {
    let lab = Lab::new();
    fs::create_dir(lab.path("venv")).unwrap();
    symlink("/bin/sh", lab.path("venv/only-in-venv")).unwrap();
    let job = "id -u; id -G; grep CapEff /proc/self/status; echo $CUDA_VISIBLE_DEVICES $SUDO_UID";
    let outcome = sudo_zernel(&lab, &["--json=report.json", "only-in-venv", "-c", job]);
    assert_eq!(outcome.exits_with(0).stdout, "65534\n65534\nCapEff:\t0000000000000000\n2,3\n");
    assert_eq!(lab.path("report.json").metadata().unwrap().uid(), NOBODY);
    assert_eq!(lab.report().json["job"]["user"], "nobody");
}

#[test]
fn files_on_the_command_line_get_the_callers_rights() {
    let lab = Lab::new();
    fs::write(lab.path("roots"), "secret").unwrap();
    fs::set_permissions(lab.path("roots"), Permissions::from_mode(0o600)).unwrap();
    for option in ["--json=roots", "--config=roots"] {
        let outcome = sudo_zernel(&lab, &[option, "true"]);
        assert!(!outcome.exits_with(125).says("Permission denied").stderr.contains("secret"));
    }
    // The job itself may put a link where the report is to go.
    sudo_zernel(&lab, &["--json=later", "ln", "-s", "roots", "later"]).says("Permission denied");
    assert_eq!(lab.read("roots"), "secret");
}
