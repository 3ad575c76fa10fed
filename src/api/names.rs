//! Well-known labels, annotations and finalizers.

/// The field manager of the controller's writes, and the source of its Events.
pub const CONTROLLER: &str = "singleton.rs/controller";

/// On a pod, asks for the agent. On a Lease or another of our objects, names its workload.
pub const WORKLOAD: &str = "singleton.rs/workload";
/// A pod label ([`ACTIVE`] or [`STANDBY`]) and a pod annotation (those or [`DEMOTING`]).
pub const ROLE: &str = "singleton.rs/role";
pub const ACTIVE: &str = "active";
pub const DEMOTING: &str = "demoting";
pub const STANDBY: &str = "standby";

/// Pod annotation: the token of the newest term that the pod was told about.
pub const TOKEN: &str = "singleton.rs/token";
/// Pod annotation: the pod that the token was issued for.
pub const HOLDER: &str = "singleton.rs/holder";
/// Pod annotation: the SingletonWorkload that manages the pod, so that a second one leaves it alone.
pub const MANAGED_BY: &str = "singleton.rs/managed-by";
/// Pod annotation that a Label workload sets to its token, once it has stopped acting as the active pod.
pub const RELEASED: &str = "singleton.rs/released";
/// Pod annotation: the restart count of the Gate container that has run the app.
pub const USED: &str = "singleton.rs/used";
/// Pod annotation that makes a ReplicaSet remove the active pod last.
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// SingletonWorkload annotation that asks for a handoff, to the pod it names or to [`NEXT`].
pub const HANDOFF: &str = "singleton.rs/handoff";
/// The value of [`HANDOFF`] that leaves the choice to the line of succession.
pub const NEXT: &str = "next";
/// SingletonWorkload annotation: `TOKEN:VALUE`, the term that this value of [`HANDOFF`] ends. The controller
/// adds it if it is missing.
pub const HANDOFF_TOKEN: &str = "singleton.rs/handoff-token";
/// SingletonWorkload annotation: the token of a term whose holder the operator knows to be dead.
pub const FORCE: &str = "singleton.rs/force";

/// Label that a replica of the operator gives its own pod: the name of its installation.
pub const WITNESS_OF: &str = "singleton.rs/witness-of";
/// Annotation on the same pod: the replica's public key.
pub const WITNESS_KEY: &str = "singleton.rs/witness-key";
/// Lease annotation: the UID of its namespace, which tells a restored copy from the original.
pub const NAMESPACE_UID: &str = "singleton.rs/namespace-uid";

/// Keeps a SingletonWorkload until its holder has stopped and its pods are unmarked.
pub const WORKLOAD_FINALIZER: &str = "singleton.rs/step-down";
/// Keeps the active pod until there is proof that it stopped.
pub const POD_FINALIZER: &str = "singleton.rs/fence";
