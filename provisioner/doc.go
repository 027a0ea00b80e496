// Package provisioner holds the only code of diskwarden that speaks to
// Kubernetes. It turns what discovery finds and health judges into
// PersistentVolumes, and decides when the cleaner may run.
//
// Its programs are the packages agent, controller, plugin and uninstall. They
// share the internal ones, of which decide holds the decision table.
package provisioner
