# Passes only if QA has signed off the version that is being released.
if [ ! -s "signoffs/$1.txt" ]; then
    echo "QA has not signed off $1: there is no signoffs/$1.txt."
    exit 1
fi
