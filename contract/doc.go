// Package contract holds only a test: the check of what this module believes about the Fileverity service.
//
//	go test ./contract                                                       # against fileveritytest
//	FILEVERITY_CONTRACT_LIVE=1 FILEVERITY_API_KEY=fv_test_… go test ./contract -v -count=1 -run TestContract$
//
// docs/service-contract.md lists the facts and assumptions.
package contract
