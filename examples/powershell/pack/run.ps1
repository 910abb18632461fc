param([string] $Order)

Write-Host "Packed $Order"
