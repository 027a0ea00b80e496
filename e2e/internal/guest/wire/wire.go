// Package wire is what the host and guestd say to each other: JSON values on a
// virtio serial port. It imports nothing, to keep guestd small.
package wire

// Port is the name of the serial port.
const Port = "lab.guestd"

// Mark is a word on the guest's kernel command line. Neither init.sh nor guestd
// starts without it.
const Mark = "diskwarden_lab=guest"

// Request starts a job, or signals the process group of one.
type Request struct {
	Job    int
	Script string // For bash.
	Stdin  []byte
	Signal int // If not zero, Job is running already.
}

// Reply is a piece of a job's output, or its end. Job 0 says that guestd is up.
type Reply struct {
	Job            int
	Stdout, Stderr []byte
	Exit           *int // The status, or -1 after a signal.
}
