package main

func Example() {
	main()
	// Output:
	// ben Thu 09:05 to Thu 09:05, visit 1: [home]
	// ana Thu 09:00 to Thu 09:45, visit 1: [home cart search]
	// ana Thu 09:30: too late
	// ben Thu 11:00 to Thu 11:00, visit 2: [help]
	// ben Sat 02:00 to Sat 02:00, visit 1: [home]
}
