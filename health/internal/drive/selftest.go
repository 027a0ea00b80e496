package drive

import "fmt"

// testKind is what a self-test covers.
type testKind int

const (
	// otherTest covers what its maker or its caller chose, so two of them need not be alike.
	otherTest testKind = iota
	shortTest
	extendedTest
)

// selfTest is one entry of a drive's self-test log, whatever the protocol. One
// that was aborted, or still runs, has neither passed nor failed.
type selfTest struct {
	kind    testKind
	passed  bool
	failure string
	hours   uint64
}

// standingFailure takes self-tests, newest first. A failure stands until a test that is
// at least as thorough passes: a short one does not read the sector that an extended one found.
func standingFailure(tests []selfTest) string {
	shortPassed := false
	for _, test := range tests {
		switch {
		case test.passed && test.kind == extendedTest:
			return ""
		case test.passed && test.kind == shortTest:
			shortPassed = true
		case test.kind == shortTest && shortPassed:
		case test.failure != "":
			return fmt.Sprintf("%s, at %d power-on hours", test.failure, test.hours)
		}
	}
	return ""
}

// The codes by which each protocol names its tests. ATA's captive tests and SCSI's
// foreground tests have a second code.
var (
	ataTests  = map[uint8]testKind{0x01: shortTest, 0x02: extendedTest, 0x81: shortTest, 0x82: extendedTest}
	scsiTests = map[uint8]testKind{1: shortTest, 2: extendedTest, 5: shortTest, 6: extendedTest}
	nvmeTests = map[uint8]testKind{1: shortTest, 2: extendedTest}
)

var ataFailures = map[uint8]string{3: "fatal error", 4: "unknown element", 5: "electrical element", 6: "servo element", 7: "read element", 8: "handling damage"}

// ataSelfTest takes the subcommand and the self-test execution status byte.
func ataSelfTest(code, status uint8, hours uint64) selfTest {
	return selfTest{kind: ataTests[code], passed: status>>4 == 0, failure: ataFailures[status>>4], hours: hours}
}

// scsiSelfTest takes the fields of a Self-Test Results log parameter.
func scsiSelfTest(code, result uint8, hours uint64) selfTest {
	const firstFailure, lastFailure = 3, 7
	test := selfTest{kind: scsiTests[code], passed: result == 0, hours: hours}
	if firstFailure <= result && result <= lastFailure {
		test.failure = fmt.Sprintf("result %d", result)
	}
	return test
}

var nvmeFailures = map[uint8]string{5: "fatal error", 6: "an unknown segment", 7: "one or more segments"}

// nvmeSelfTest takes the two halves of the Device Self-test Status byte.
func nvmeSelfTest(code, result uint8, hours uint64) selfTest {
	return selfTest{kind: nvmeTests[code], passed: result == 0, failure: nvmeFailures[result], hours: hours}
}
