package drive

import "fmt"

// selfTest is one entry of a drive's self-test log, whatever the protocol. One
// that was aborted, or still runs, has neither passed nor failed.
type selfTest struct {
	extended, passed bool
	failure          string
	hours            uint64
}

// latestFailure takes self-tests, newest first. Only a passed extended test
// outweighs a failure: a short one does not read the bad sector.
func latestFailure(tests []selfTest) string {
	for _, test := range tests {
		if test.failure != "" {
			return fmt.Sprintf("%s, at %d power-on hours", test.failure, test.hours)
		}
		if test.passed && test.extended {
			break
		}
	}
	return ""
}

var ataFailures = map[uint8]string{3: "fatal error", 4: "unknown element", 5: "electrical element", 6: "servo element", 7: "read element", 8: "handling damage"}

// ataSelfTest takes the subcommand and the self-test execution status byte.
func ataSelfTest(kind, status uint8, hours uint64) selfTest {
	const extended, captive = 2, 0x80
	return selfTest{extended: kind&^captive == extended, passed: status>>4 == 0, failure: ataFailures[status>>4], hours: hours}
}

// scsiSelfTest takes the fields of a Self-Test Results log parameter.
func scsiSelfTest(code, result uint8, hours uint64) selfTest {
	const backgroundExtended, foregroundExtended, firstFailure, lastFailure = 2, 6, 3, 7
	test := selfTest{extended: code == backgroundExtended || code == foregroundExtended, passed: result == 0, hours: hours}
	if firstFailure <= result && result <= lastFailure {
		test.failure = fmt.Sprintf("result %d", result)
	}
	return test
}

var nvmeFailures = map[uint8]string{5: "fatal error", 6: "an unknown segment", 7: "one or more segments"}

// nvmeSelfTest takes the two halves of the Device Self-test Status byte.
func nvmeSelfTest(code, result uint8, hours uint64) selfTest {
	const extended = 2
	return selfTest{extended: code == extended, passed: result == 0, failure: nvmeFailures[result], hours: hours}
}
