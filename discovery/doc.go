// Package discovery owns the answer to "what is on this node": volumes, their
// identity, the disks below them and who uses them.
//
// It never changes the contents of a volume and knows nothing of Kubernetes.
// The only things it writes are the links of discovery directories and bay LEDs.
//
// Only the identity types, Door and Printable build beyond Linux: the kubectl plugin
// needs them.
package discovery
